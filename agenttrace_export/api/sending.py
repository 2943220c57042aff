"""What all exports share: taking the spans of a pass to their destination, and accounting for each."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from agenttrace_export.api.account import Account
from agenttrace_export.api.encoding import EncodedPartition, EncodingConsumer
from agenttrace_export.api.plan import ExportPlan
from agenttrace_export.api.summary import ExportSummary
from agenttrace_export.delivery.answers import Transport
from agenttrace_export.delivery.sending import Delivery, DeliveryTally, JsonLinesTransport, connect
from agenttrace_export.files.output import OutputFile
from agenttrace_export.model.errors import OUT_OF_MEMORY, FatalError, InputMovedError
from agenttrace_export.model.times import SECOND, widened
from agenttrace_export.pipeline.passes import Observer
from agenttrace_export.pipeline.policy import selection_hints
from agenttrace_export.read.sources import Source

# Datadog drops any that are older.
_OLDEST_SPAN_NS = 18 * 3600 * SECOND
_OLD_SPANS = (
    "some spans are over 18 hours old, and some backends accept such spans and then drop them; "
    "--time-shift moves them forward"
)


class Export(ABC):
    """A subclass reads the input. `summary` is true at any moment, also after an interrupt."""

    def __init__(self, plan: ExportPlan, sources: list[Source], observer: Observer) -> None:
        plan.refuse_to_overwrite(sources)
        self.plan, self._sources, self._observer = plan, sources, observer
        self.account = Account(plan, finished=False)
        self._output: OutputFile | None = None
        self._transport: Transport | None = None
        self._delivery: Delivery | None = None
        self._is_draft = False
        """Whether spans go to a file that has not taken its name yet, and so may still be lost."""

    @abstractmethod
    def run(self) -> None:
        """Make one pass. A failure is noted in the account, and not raised."""

    @abstractmethod
    def _count_reading(self) -> None:
        """Bring the account up to date with what the pass has read."""

    @property
    def gave_up(self) -> bool:
        return self.account.tally.failure is not None

    def summary(self) -> ExportSummary:
        self._count_reading()
        if self._is_draft:
            # Lines in a draft that never became the output file were not delivered.
            return replace(self.account, tally=replace(self.account.tally, exported=0)).summary()
        return self.account.summary()

    def stop_sending(self) -> None:
        """May be called from any thread."""
        if delivery := self._delivery:
            delivery.close()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except FatalError as error:
            may_retry = isinstance(error, InputMovedError)
            self.account.tally.add(DeliveryTally(failure=str(error), retryable=may_retry))
        except MemoryError:
            self.account.tally.add(DeliveryTally(failure=OUT_OF_MEMORY))

    def _open_destination(self, resources: ExitStack) -> None:
        plan = self.plan
        if plan.dry_run or plan.on_cluster:
            return
        if plan.output:
            self._output = self._open_output(plan.output, resources)
            self._transport = JsonLinesTransport(self._output.file, self._output.name)
        elif plan.span_exporter is not None:
            from agenttrace_export.delivery.sdk_transport import SdkTransport

            self._transport = SdkTransport(plan.settings, plan.span_exporter)
        else:
            self._transport = connect(plan.settings)
        resources.callback(self._transport.close)

    def _open_output(self, path: str, resources: ExitStack) -> OutputFile:
        plan = self.plan
        if plan.follows and not plan.state and os.path.isfile(path):
            with closing(OutputFile(path)) as replacement:
                replacement.commit()
        # The ledger will not give again what an earlier pass wrote there.
        appends = plan.follows or bool(plan.state and os.path.exists(path))
        output = OutputFile(path, append=appends, inputs=[source.location for source in self._sources])
        resources.callback(output.close)
        if appends:
            output.commit()
        self._is_draft = not (appends or output.direct)
        return output

    def _send(
        self,
        partitions: Generator[EncodedPartition, None, None],
        on_answer: Callable[[list[bytes]], None] | None = None,
        isolate: bool = False,
    ) -> bool:
        """Returns whether the destination has answered for every span.

        After a failed batch this goes on counting, so that the summary says how much is left.
        """
        plan, account, on_wait = self.plan, self.account, self._observer.waiting
        try:
            if self._transport:
                self._delivery = Delivery(
                    self._transport, plan.settings, account.tally, on_answer, on_wait, isolate=isolate
                )
            with closing(partitions):
                for partition in partitions:
                    self._take(partition)
            if self._delivery:
                self._delivery.finish()
        finally:
            self.stop_sending()
            self._delivery = None
        self._count_reading()
        self._notice(*selection_hints(account.counts, plan.pass_options.selection))
        sent = not (self.gave_up or plan.dry_run or account.unsent)
        if sent and self._output and self._is_draft and not account.why_no_run:
            self._output.commit()
            self._is_draft = False
        return sent

    def _consumer(self) -> EncodingConsumer:
        plan, reached = self.plan, self.account.tally.reached
        sends = plan.on_cluster and not (plan.dry_run or self.gave_up)
        return EncodingConsumer(plan.settings, plan.time_shift_ns, plan.on_cluster, sends, reached)

    def _take(self, partition: EncodedPartition) -> None:
        account, due = self.account, []
        account.tally.add(partition.tally)
        for origin, _, start_ns, end_ns, spans, _ in partition.traces:
            if spans:
                account.due += len(spans)
                account.period = widened(account.period, start_ns, end_ns)
                due.append((origin, spans))
        if self.plan.to_backend and account.period and account.period[0] < time.time_ns() - _OLDEST_SPAN_NS:
            self._notice(_OLD_SPANS)
        if self._delivery:
            for origin, spans in due:
                self._delivery.add(origin, spans)

    def _notice(self, *messages: str) -> None:
        for message in messages:
            if message not in self.account.notices:
                self.account.notices.append(message)
                self._observer.notice(message)
