"""`init`: the logger of the whole process."""

import os
from collections.abc import Iterable, Mapping

from agenttrace_export.recorder import instrumentations
from agenttrace_export.recorder.calls.carrying import join_thread_pools
from agenttrace_export.recorder.journal.context import set_program_call
from agenttrace_export.recorder.log.file import LogFile
from agenttrace_export.recorder.log.summaries import Redact
from agenttrace_export.recorder.logger import DEFAULT_PATH, ALogger, journal_of, log_path, set_default

_latest: ALogger | None = None
run_log: str | None = None
"""Under `agenttrace-export run`, the path of that command's log."""


def init(
    jsonl_path: str | os.PathLike[str] | None = DEFAULT_PATH,
    *,
    service_name: str | None = None,
    auto_instrument: Iterable[str] | None = None,
    otel_endpoint: str | None = None,
    otel_protocol: str = "grpc",
    otel_headers: Mapping[str, str] | None = None,
    capture_content: bool = False,
    max_summary_length: int | None = None,
    max_content_length: int | None = None,
    redact: Redact | None = None,
    rotate_bytes: int | None = None,
    rotate_daily: bool = False,
    join_trace: bool = False,
) -> ALogger:
    """Start recording, and return the logger that all recorded calls write to unless given another.

    `auto_instrument` names the model clients, frameworks and outside systems to record as well, which
    docs/reference/instrumentation.md lists. The other options are `ALogger`'s. From here on, work that is
    handed to a thread pool joins its run. A second call closes the first logger and takes its place.
    """
    global _latest
    options = {name: value for name, value in locals().items() if name != "auto_instrument"}
    names = [auto_instrument] if isinstance(auto_instrument, str) else auto_instrument
    wanted = instrumentations.load(names or ())
    logger = ALogger(**options)
    if run_log and not (jsonl_path and os.path.realpath(log_path(jsonl_path)) == os.path.realpath(run_log)):
        # Otherwise a gate on the log of `run` would see none of the program's runs.
        journal_of(logger).files.append(LogFile(run_log))
    join_thread_pools()
    previous, _latest = _latest, logger
    set_default(logger)
    # Under `run`, each outermost call is a run of its own from here on, as it would be without `run`.
    set_program_call(None)
    instrumentations.watch(wanted, journal_of(logger))
    if previous:
        previous.close()
    return logger
