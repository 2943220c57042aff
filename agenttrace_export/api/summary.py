"""What an export did."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from agenttrace_export.model.diagnostics import Diagnostic


class Exit:
    """The exit codes. docs/reference/cli.md says when each applies."""

    OK = 0
    FAILED = 1
    USAGE = 2
    GATE = 3
    NO_RUNS = 4


@dataclass(frozen=True, kw_only=True)
class ExportSummary:
    """`spans_assembled` is the sum of the four counts after it."""

    files_read: int = 0
    records_read: int = 0
    records_skipped: int = 0
    """Well-formed records that belong to no trace."""
    traces: int = 0
    """Runs and fragments."""
    traces_filtered: int = 0
    traces_sampled_out: int = 0
    traces_reconstructed: int = 0
    """Rebuilt from events, since the log holds no executions. `caveats` says what they cannot show."""
    fragments: int = 0
    """Traces of events that could not be placed in any run."""
    spans_assembled: int = 0
    spans_exported: int = 0
    """Accepted by the receiver."""
    spans_rejected: int = 0
    spans_skipped: int = 0
    """Sent by an earlier export, or held back until their run settles."""
    spans_unsent: int = 0
    """Left by a failure, an interrupt or a dry run."""
    spans_sent_before: int = 0
    spans_held_back: int = 0
    """`spans_sent_before` and `spans_held_back` add up to `spans_skipped`."""
    totals_known: bool = True
    """False if the export ended before every run was built. The counts are then only lower bounds."""
    model_calls: int = 0
    model_calls_with_usage: int = 0
    traces_unwatched: int = 0
    """Runs that may have made more model calls, which no instrumentation watched."""
    first_timestamp: str | None = None
    last_timestamp: str | None = None
    sample_trace_id: str | None = None
    destination: str | None = None
    error: str | None = None
    exit_code: int = Exit.OK
    """What the command would exit with."""
    caveats: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    """Warnings that are about no record, such as of a setting that was ignored."""
    diagnostic_counts: dict[str, int] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return dict(msgspec.to_builtins(self))


class ExportFailedError(Exception):
    """The export stopped early. `summary` says how far it got."""

    def __init__(self, summary: ExportSummary) -> None:
        super().__init__(summary)
        self.summary = summary
        self.spans_exported = summary.spans_exported

    def __str__(self) -> str:
        delivered = f"{self.spans_exported:,} of {self.summary.spans_assembled:,} spans were delivered"
        return f"{self.summary.error} ({delivered})"
