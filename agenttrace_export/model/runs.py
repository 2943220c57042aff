"""What one pass notes about the runs that it built, for the summary and for the next pass.

State files hold these values by position. A field may be appended with a default; any other change is a new
format of that file.
"""

from operator import add, sub
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from agenttrace_export.model.positions import Position

Figures = list[tuple[Any, float]]
"""The amounts that a run adds to some named sums, for the metrics."""


class TraceCounts(Struct, array_like=True):
    traces: int = 0
    """The traces that were kept after filtering and sampling, fragments included."""
    fragments: int = 0
    reconstructed: int = 0
    filtered: int = 0
    sampled_out: int = 0
    spans: int = 0
    spans_held_back: int = 0
    model_calls: int = 0
    model_calls_with_usage: int = 0
    unwatched: int = 0
    """Runs that may have made model calls which the recorder could not see."""
    fragments_filtered: int = 0
    fragments_sampled_out: int = 0
    runs_held_back: int = 0
    unfinished_filtered: int = 0
    """Unfinished runs that only `--outcome failed` or `--errors-only` left out."""
    filtered_with_key: int = 0

    @property
    def runs_filtered(self) -> int:
        return self.filtered - self.fragments_filtered

    @property
    def found_any(self) -> bool:
        return bool(self.traces or self.filtered or self.sampled_out)

    def __add__(self, other: "TraceCounts") -> "TraceCounts":
        return TraceCounts(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "TraceCounts") -> "TraceCounts":
        return TraceCounts(*map(sub, astuple(self), astuple(other)))


class RunStatus(Struct, array_like=True, frozen=True):
    """What a log shows of whether a run is over, and the time of the run's last record."""

    shows: Literal["over", "over unless retried", "going", "nothing"]
    last_ns: int


class BuiltFrom(Struct, array_like=True, frozen=True):
    """The records that a run was built from. If they grow and a sent span changes, a record came late."""

    records: int
    first_ns: int
    last_ns: int
    position: Position
    """The position of the record that was read last."""
    linked: bool
    """A linker grouped them, so reading the log again may put a span in another trace."""


class RunNote(Struct, array_like=True):
    """About all the records that have one run id. In some formats they make several traces."""

    key: bytes
    logs: list[int] = field(default_factory=list)
    """The numbers of the logs that hold them. The run is counted with the last."""
    first_ns: int = 0
    last_ns: int = 0
    trace_ids: list[bytes] = field(default_factory=list)
    counts: TraceCounts = field(default_factory=TraceCounts)
    waiting: list[RunStatus] = field(default_factory=list)
    """The status of each trace that was not ready to be sent. If there is any, the run is open."""
    ready: list[bytes] = field(default_factory=list)
    """The root span id of each trace that this pass or an earlier one has found ready."""
    records: int = 0
    """How many records the run had when it was last built."""
    unbuilt_records: int = 0
    grew_at_ns: int = 0
    """How many records it has gained since, and when on the wall clock it last gained one."""


class KeptRecords(Struct, array_like=True):
    """The records of a run as they were spilled, so that a later pass can add to them."""

    arrays: list[bytes]
    sections: dict[tuple[int, int], tuple[str, int]]
    """For each section that the records came from, the name of its log and the lines before it."""
