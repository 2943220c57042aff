"""AgentTrace: three-surface logs, in the envelope, the paper's logger's and the parent-id dialects."""

from functools import partial

from agenttrace_export.formats.agenttrace.build import build_runs
from agenttrace_export.formats.agenttrace.parse import KEYS, parse
from agenttrace_export.formats.agenttrace.records import AgentTraceRecord
from agenttrace_export.formats.base import Format

FORMAT = Format(
    parser=lambda name, options: partial(parse, options),
    record_type=AgentTraceRecord,
    build=build_runs,
    file_patterns=("*.jsonl",),
    keys=KEYS,
    advice="the recorder writes only after init(), and only for what is recorded: a function under "
    "@recorded, an object given to instrument_agent(), or a library named in auto_instrument",
)
