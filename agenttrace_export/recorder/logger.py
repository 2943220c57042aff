"""`ALogger`: one log, and the events that a program writes to it by hand."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from agenttrace_export.formats.agenttrace.records import CONTEXTUAL
from agenttrace_export.recorder.faults import warn
from agenttrace_export.recorder.journal.endings import error_fields
from agenttrace_export.recorder.journal.journal import Journal
from agenttrace_export.recorder.log.file import LogFile
from agenttrace_export.recorder.log.summaries import Redact

DEFAULT_PATH = "traces/agent.jsonl"
SUMMARY_LENGTH = 512
CONTENT_LENGTH = 65_536


class ALogger:
    """Writes events to a file, and optionally to a backend too. See docs/reference/recorder.md.

    Bad options raise `ValueError` here. After that nothing raises: faults go to the `agenttrace_export`
    logger of `logging`.
    """

    def __init__(
        self,
        jsonl_path: str | os.PathLike[str] | None = DEFAULT_PATH,
        *,
        service_name: str | None = None,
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
    ) -> None:
        sizes = max_summary_length, max_content_length, rotate_bytes
        if any(size is not None and size < 1 for size in sizes):
            raise ValueError("max_summary_length, max_content_length and rotate_bytes must be at least 1")
        if redact is not None and not callable(redact):
            raise ValueError("redact must be a function from text to text")
        if not (jsonl_path or otel_endpoint):
            raise ValueError("there is nowhere to record: give jsonl_path or otel_endpoint")
        files = [LogFile(log_path(jsonl_path), rotate_bytes, rotate_daily)] if jsonl_path else []
        self._live = None
        if otel_endpoint:
            from agenttrace_export.delivery.settings import DeliveryOptions
            from agenttrace_export.recorder.log.live import LiveExport

            delivery: DeliveryOptions = {"endpoint": otel_endpoint, "protocol": otel_protocol}
            delivery |= {"headers": otel_headers, "service_name": service_name}
            self._live = LiveExport(delivery, capture_content)
        summary = max_summary_length or SUMMARY_LENGTH
        content = max_content_length or max_summary_length or CONTENT_LENGTH
        self._journal = Journal(files, self._live, service_name, summary, content, redact, join_trace)

    def log(self, surface: str, body: Mapping[str, Any], *, agent: str | None = None) -> None:
        """Write one event inside the call that is running.

        An operational `start` opens a call, and the `complete` or `error` of the same method closes it.
        An event that is not valid is kept inside a warning event.
        """
        self._journal.event(surface, body, agent)

    @contextmanager
    def contextual(
        self, operation: str, target: str | None = None, query: object = None
    ) -> Iterator[dict[str, Any]]:
        """Time a use of some outside system. The block may add fields, such as `row_count`, to the body."""
        body: dict[str, Any] = {"operation": operation, "target": target, "query_summary": query}
        began = time.perf_counter()
        try:
            yield body
        except BaseException as error:
            body |= error_fields(error)
            raise
        finally:
            self.log(CONTEXTUAL, {"duration_ms": round((time.perf_counter() - began) * 1000, 6), **body})

    def flush(self, timeout: float = 3.0) -> bool:
        """Wait for live export. Returns whether the backend accepted all spans since the last flush.

        The file needs no flush: each event is written before its call goes on.
        """
        return self._live.flush(timeout) if self._live else True

    def close(self) -> None:
        """Flush, and record nothing more."""
        self._journal.close()

    def __enter__(self) -> "ALogger":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def log_path(given: str | os.PathLike[str]) -> str:
    """A directory, whether it exists or only ends in a slash, gets the usual file name."""
    path = os.path.expanduser(given)
    is_directory = os.path.isdir(path) or not os.path.basename(path)
    return os.path.join(path, os.path.basename(DEFAULT_PATH)) if is_directory else path


_default: ALogger | None = None


def set_default(logger: ALogger | None) -> None:
    global _default
    _default = logger


def journal_of(logger: ALogger) -> Journal:
    return logger._journal


def journal_for(logger: ALogger | None) -> Journal | None:
    """The journal of `logger`, or else that of the process's default logger."""
    if chosen := logger or _default:
        return chosen._journal
    warn("a recorded call or a span began before init(), and was not recorded")
    return None
