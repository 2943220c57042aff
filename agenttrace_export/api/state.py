"""An export with a state: it reads only what is new, sends only what the ledger lacks, and then commits."""

import time
from contextlib import ExitStack, closing, suppress
from dataclasses import fields, replace
from typing import Any

from agenttrace_export.api.account import Account
from agenttrace_export.api.encoding import EncodedPartition
from agenttrace_export.api.incremental import IncrementalPass
from agenttrace_export.api.inputs import Inputs
from agenttrace_export.api.plan import ExportPlan
from agenttrace_export.api.sending import Export
from agenttrace_export.api.upgrade import adopt, upgrade
from agenttrace_export.delivery.sending import DeliveryTally
from agenttrace_export.model.errors import InputMovedError
from agenttrace_export.model.version import __version__
from agenttrace_export.pipeline.passes import Observer
from agenttrace_export.pipeline.scratch import Scratch
from agenttrace_export.state.database import DamageError, Database, copy_state
from agenttrace_export.state.ledger import Ledger, destination_of, digest
from agenttrace_export.state.progress import Progress

_SHIFTED_IN_VAIN = (
    "--time-shift sent nothing, because the --state ledger has these spans as sent, and a shift changes "
    "no id; to send them again, use a new state file or none"
)
_OTHER_CREDENTIALS = (
    "spans that were sent under other credentials count as sent before, and are skipped; "
    "if these credentials are for another project, give it another --state file"
)


class IncrementalExport(Export):
    """For several passes with one state and one connection, call `open`, and then `next_pass` for each."""

    def __init__(self, paths: list[str], plan: ExportPlan, observer: Observer) -> None:
        self.inputs = Inputs(paths, plan.pass_options)
        super().__init__(plan, self.inputs.sources, observer)
        self._pass: IncrementalPass | None = None
        self.accepted_at = 0.0
        """When the receiver last answered for a batch, in seconds since 1970."""

    def run(self) -> None:
        with self._noting_failure(), ExitStack() as resources:
            self.open(resources)
            self._notice(*self.plan.settings.notices)
            for spool in self.inputs.open_pipes(resources):
                spool.ended.wait()
            self._make_pass()

    def next_pass(self) -> Account:
        tally = DeliveryTally(reached=self.account.tally.reached)
        self._pass, self.account = None, Account(self.plan, finished=False, tally=tally)
        with self._noting_failure():
            self._notice(*self.plan.settings.notices)
            self._make_pass()
        self._count_reading()
        return self.account

    def open(self, resources: ExitStack) -> None:
        """Open the state and the destination. With no `--state`, the state ends with `resources`."""
        plan, path = self.plan, self.plan.state
        if path and plan.dry_run:
            # A copy needs no lock, and may be changed freely.
            path = copy_state(path, resources.enter_context(Scratch.lasting(None)).location)
        self.database = resources.enter_context(closing(Database(path, plan.state or "of this pipe")))
        upgrade(self.database)
        self._destination = destination_of(plan.ledger_address, plan.settings)
        self._identity, shape = _digests(plan, self._destination)
        credentials = plan.settings.credentials_tag(self._destination)
        self._ledger = Ledger(self.database, self._destination, shape, credentials)
        # The first pass meets the same damage, and deals with it.
        with suppress(DamageError):
            adopt(self.database, self._destination, self._identity, plan)
        self._open_destination(resources)

    def _make_pass(self) -> None:
        """A pass that meets damage or a rotation is made again, as long as it has sent nothing."""
        plan = self.plan
        for tries_left in range(4, -1, -1):
            # An interrupt may have left half of the last pass's progress.
            self.database.roll_back()
            progress = Progress(self.database, self._destination, self._identity, plan.pass_options.selection)
            try:
                self._pass = IncrementalPass(
                    self.inputs, progress, self._ledger, self.account, self._observer
                )
                self._send_and_commit(self._pass)
                return
            except (DamageError, InputMovedError) as error:
                if isinstance(error, DamageError):
                    progress.drop(error)
                    self._notice(f"{error}; every log that is still there is read again")
                if self.account.due or not tries_left:
                    raise

    def _send_and_commit(self, incremental: IncrementalPass) -> None:
        account, ledger = self.account, self._ledger
        sent = self._send(incremental.run(self._consumer), self._record, isolate=ledger.was_refused)
        ledger.note_refusal(self.gave_up and not account.tally.retryable)
        if sent:
            # This is the only place where progress is committed: after the answer for the last span.
            incremental.commit()
            account.committed, account.unread_bytes = True, 0
        elif not self._is_draft:
            self.database.commit()
        for name in incremental.half_written:
            self._notice(f"{name} ends in a half-written record, which is left for a later pass")
        if account.sent_before and ledger.has_other_credentials:
            self._notice(_OTHER_CREDENTIALS)
        built = incremental.the_pass.counts
        if self.plan.time_shift_ns and not account.due and built.spans > built.spans_held_back:
            self._notice(_SHIFTED_IN_VAIN)

    def _take(self, partition: EncodedPartition) -> None:
        for _, trace_id, _, _, spans, built_from in partition.traces:
            assert built_from
            spans[:] = self._ledger.unsent(bytes.fromhex(trace_id), spans, built_from)
            if spans and self._delivery and not self.gave_up:
                self._ledger.expect(bytes.fromhex(trace_id), len(spans), built_from)
        super()._take(partition)

    def _record(self, spans: list[bytes]) -> None:
        """Note spans that the receiver has answered for, and make that last, unless they are in a draft."""
        self._ledger.record(spans)
        self.accepted_at = time.time()
        if not self._is_draft:
            if self._output:
                self._output.commit()
            self.database.commit()

    def _count_reading(self) -> None:
        if self._pass:
            self._pass.count_reading()


def _digests(plan: ExportPlan, destination: bytes) -> tuple[bytes, bytes]:
    """Of the options under which progress is valid, and of those that decide the bytes of a span."""
    options, settings = plan.pass_options, plan.settings
    spans = _chosen(replace(options.spans, redact=())), [each.pattern for each in options.spans.redact]
    filters = _chosen(replace(options.selection, since_ns=None, until_ns=None))
    reading = options.input.include, options.input.encoding
    limits = settings.max_request_bytes, settings.max_value_length, settings.max_json_bytes
    identity = digest(ascii((destination, spans, filters, reading, plan.time_shift_ns)))
    return identity, digest(ascii((__version__, spans, limits, plan.time_shift_ns)))


def _chosen(options: Any) -> list[tuple[str, Any]]:
    """The options that differ from their defaults, so that adding an option changes no stored name."""
    values = ((each.name, getattr(options, each.name), each.default) for each in fields(options))
    return sorted((name, value) for name, value, default in values if value != default)
