"""Apache Flink Agents: the Event Log of each release, and its successor, the Trace Log."""

import msgspec

from agenttrace_export.formats.base import Format, Linker
from agenttrace_export.formats.flink.build import build_runs
from agenttrace_export.formats.flink.fields import KEYS
from agenttrace_export.formats.flink.parse import parser
from agenttrace_export.formats.flink.records import FlinkRecord
from agenttrace_export.formats.flink.subtasks import BY_LINEAGE
from agenttrace_export.formats.flink.untraced.endings import judge_silence


def _linker(stream: str, saved: bytes | None) -> Linker:
    # A traced log needs no linker, and starts sooner without importing them.
    from agenttrace_export.formats.flink.untraced import lineage, order

    stored = msgspec.msgpack.decode(saved) if saved else {}
    return lineage.LineageLinker(stored) if stream.startswith(BY_LINEAGE) else order.OrderLinker(stored)


FORMAT = Format(
    parser=parser,
    record_type=FlinkRecord,
    build=build_runs,
    file_patterns=("events-*.log", "*.event-log.log", "traces-*.log", "*.trace-log.log"),
    keys=KEYS,
    loggers=("org.apache.flink.agents.EventLog", "org.apache.flink.agents.TraceLog"),
    linker=_linker,
    judge_silence=judge_silence,
    advice=(
        "Flink Agents logs to {log.file}.event-log.log beside a task manager's main log "
        "(0.4: .trace-log.log; 0.2: /tmp/flink-agents/events-*.log), not to its console"
    ),
)
