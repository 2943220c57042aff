"""What became of every record and span, and the summary and exit code that follow from it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from agenttrace_export.api.plan import ExportPlan
from agenttrace_export.api.summary import Exit, ExportSummary
from agenttrace_export.delivery.sending import DeliveryTally, rejection_message
from agenttrace_export.model.diagnostics import LISTED_PER_CODE, Code, Diagnostic, Finding
from agenttrace_export.model.runs import TraceCounts
from agenttrace_export.model.times import format_timestamp, widened
from agenttrace_export.pipeline.passes import Pass
from agenttrace_export.pipeline.readiness import NEVER

# A healthy log gives these under default settings, so `--strict` lets them pass.
_NO_FAULTS = {"ATTRIBUTES_LEFT_OUT", "TRACING_DISABLED", "UNLINKED_EVENT"}
# A pass finds these again each time, since they describe a whole log or the receiver.
_RECURRING = {"TRACING_DISABLED", "ATTRIBUTES_LEFT_OUT", "MISSING_PARENT", "RECEIVER_WARNING", "NO_RECORDS"}


@dataclass
class Account:
    """The counts of one pass, or of several in turn. Summaries and metrics are read from it."""

    plan: ExportPlan
    files: int = 0
    empty_files: int = 0
    records: int = 0
    records_skipped: int = 0
    counts: TraceCounts = field(default_factory=TraceCounts)
    """The counts of all the runs in the input, including those that earlier passes built."""
    counts_before: TraceCounts = field(default_factory=TraceCounts)
    """What earlier passes had counted of them."""
    caveats: set[str] = field(default_factory=set)
    diagnostic_counts: Counter[str] = field(default_factory=Counter)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    loss: str | None = None
    finished: bool = True
    why_no_run: str | None = None
    """Set only if the lack of a run is an error."""
    figures: Counter[Any] = field(default_factory=Counter)
    """The sum of what the plan's `measure` gave for the runs that became ready in the last pass."""
    newest_record_ns: int = 0
    unread_bytes: int = 0
    due_ns: int = NEVER
    """When another pass will have work, even if no file changes."""
    committed: bool = False
    """Whether the progress was stored, so that no later pass reads the same records again."""
    due: int = 0
    """How many spans the destination did not have. `tally` and `period` are about those."""
    tally: DeliveryTally = field(default_factory=DeliveryTally)
    period: tuple[int, int] | None = None
    notices: list[str] = field(default_factory=list)

    @property
    def unsent(self) -> int:
        return self.due - self.tally.exported - self.tally.rejected

    def add_reading(self, the_pass: Pass) -> None:
        """Fill in what a pass has read, and what the receiver has said of it. This leaves `counts` alone."""
        scanned, findings = the_pass.scanned, the_pass.findings
        findings.extend(Finding(Code.RECEIVER_WARNING, warning) for warning in self.tally.warnings)
        self.files, self.empty_files = scanned.files_read, scanned.empty_files
        self.records, self.records_skipped = scanned.records_read, the_pass.records_skipped
        self.finished, self.caveats = the_pass.finished, the_pass.built.caveats
        self.diagnostic_counts = Counter({code.value: number for code, number in findings.counts.items()})
        self.diagnostics, self.loss = list(map(scanned.locate, findings.listed)), the_pass.loss()
        # `--allow-empty` does not forgive logs that cannot be read.
        needs_a_run = self.finished and (scanned.unreadable_logs or not self.plan.allow_empty)
        self.why_no_run = the_pass.why_no_run() if needs_a_run and the_pass.found_no_run else None

    def news_in(self, later: "Account") -> "Account":
        """A later pass, without the diagnostics that only repeat what these passes have said."""
        said = {_subject(each) for each in self.diagnostics if self.committed and each.code in _RECURRING}
        repeats = Counter(each.code for each in later.diagnostics if _subject(each) in said)
        news = [each for each in later.diagnostics if _subject(each) not in said]
        return replace(later, diagnostics=news, diagnostic_counts=later.diagnostic_counts - repeats)

    def then(self, later: "Account") -> "Account":
        """Add a later pass. One that failed will be made again, so what it read is not added yet."""
        total = self._with_reading(later) if later.committed or not self.committed else self
        tally = replace(self.tally, failure=None, retryable=False)
        tally.add(later.tally)
        return replace(
            total,
            # What one pass left unsent is due again in the next.
            due=self.due - self.unsent + later.due,
            tally=tally,
            period=widened(self.period, *later.period) if later.period else self.period,
            notices=list(dict.fromkeys(self.notices + later.notices))[:LISTED_PER_CODE],
        )

    def _with_reading(self, later: "Account") -> "Account":
        if not self.committed:
            return later
        listed = Counter(diagnostic.code for diagnostic in self.diagnostics)
        more = [each for each in later.diagnostics if listed[each.code] < LISTED_PER_CODE]
        return replace(
            later,
            files=max(self.files, later.files),
            empty_files=self.empty_files + later.empty_files,
            records=self.records + later.records,
            records_skipped=self.records_skipped + later.records_skipped,
            counts=self.counts + later.counts - later.counts_before,
            caveats=self.caveats | later.caveats,
            diagnostic_counts=self.diagnostic_counts + later.diagnostic_counts,
            diagnostics=self.diagnostics + more,
            loss=self.loss or later.loss,
        )

    def summary(self, *, resumable: bool = False) -> ExportSummary:
        """If a restart will send what is unsent, the export is `resumable`, and that is no failure."""
        counts, tally = self.counts, self.tally
        first, last = map(format_timestamp, self.period) if self.period else (None, None)
        exit_code, error = self._verdict(resumable)
        return ExportSummary(
            files_read=self.files,
            records_read=self.records,
            records_skipped=self.records_skipped,
            traces=counts.traces,
            traces_filtered=counts.filtered,
            traces_sampled_out=counts.sampled_out,
            traces_reconstructed=counts.reconstructed,
            fragments=counts.fragments,
            spans_assembled=self.due + self.sent_before + counts.spans_held_back,
            spans_exported=tally.exported,
            spans_rejected=tally.rejected,
            spans_skipped=self.sent_before + counts.spans_held_back,
            spans_unsent=self.unsent,
            spans_sent_before=self.sent_before,
            spans_held_back=counts.spans_held_back,
            totals_known=self.finished,
            model_calls=counts.model_calls,
            model_calls_with_usage=counts.model_calls_with_usage,
            traces_unwatched=counts.unwatched,
            first_timestamp=first,
            last_timestamp=last,
            sample_trace_id=tally.sample_trace_id if tally.exported else None,
            destination=None if self.plan.dry_run else self.plan.destination,
            error=error,
            exit_code=exit_code,
            caveats=sorted(self.caveats),
            notices=list(self.notices),
            diagnostic_counts=dict(sorted(self.diagnostic_counts.items())),
            diagnostics=self.diagnostics,
        )

    @property
    def sent_before(self) -> int:
        return max(self.counts.spans - self.counts.spans_held_back - self.due, 0)

    def _verdict(self, resumable: bool) -> tuple[int, str | None]:
        plan, tally = self.plan, self.tally
        failure = None if resumable else tally.failure
        if error := failure or (rejection_message(tally) if tally.rejected else self.loss):
            return Exit.FAILED, error
        if not resumable and (not self.finished or (self.unsent and not plan.dry_run)):
            return Exit.FAILED, "stopped before every span was sent"
        if self.why_no_run:
            return Exit.NO_RUNS, self.why_no_run
        # An empty file is what a rotation or an idle subtask leaves.
        faults = set(self.diagnostic_counts - Counter(NO_RECORDS=self.empty_files)) - _NO_FAULTS
        named = plan.fail_on.intersection(self.diagnostic_counts)
        if matched := sorted(named | faults if plan.strict else named):
            return Exit.GATE, f"{'--strict' if plan.strict else '--fail-on'} matched {', '.join(matched)}"
        return Exit.OK, None


def _subject(diagnostic: Diagnostic) -> tuple[str | None, str]:
    return diagnostic.file if diagnostic.code == "NO_RECORDS" else None, diagnostic.message
