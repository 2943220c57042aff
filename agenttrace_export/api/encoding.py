"""The part of an export that runs in a worker: traces to encoded spans, and on a cluster to the receiver."""

from collections.abc import Iterator
from contextlib import closing

from msgspec import Struct

from agenttrace_export.delivery.sending import Delivery, DeliveryTally, connect
from agenttrace_export.delivery.settings import Settings
from agenttrace_export.formats.base import Run
from agenttrace_export.model.runs import BuiltFrom
from agenttrace_export.model.trace import Origin, Trace
from agenttrace_export.otlp.encode import Encoder

_LAST_TIME_NS = 2**63 - 1


class EncodedPartition(Struct):
    traces: list[tuple[Origin, str, int, int, list[bytes], BuiltFrom | None]]
    """Each trace's origin, id, start, end and spans, and what it was built from. Tuples pickle fastest."""
    tally: DeliveryTally
    """What the worker sent itself."""


class EncodingConsumer(Struct, frozen=True):
    settings: Settings
    time_shift_ns: int
    on_cluster: bool
    sends: bool
    """Deliver from the worker."""
    reached: bool
    """Whether the receiver has answered any worker."""

    def __call__(self, runs: Iterator[Run]) -> EncodedPartition:
        settings, traces = self.settings, []
        encoder = Encoder(
            settings.resource, settings.max_request_bytes, settings.max_value_length, settings.max_json_bytes
        )
        for run in runs:
            if self.time_shift_ns:
                _shift(run.trace, self.time_shift_ns)
            root = run.trace.spans[0]
            for origin, spans in encoder.encode(run.trace, run.findings):
                traces.append((origin, run.trace.trace_id, root.start_ns, root.end_ns, spans, run.built_from))
        partition = EncodedPartition(traces, DeliveryTally(reached=self.reached))
        if self.sends and traces:
            self._send(partition)
        for *_, spans, _ in traces if self.on_cluster else ():
            # The main process only counts them, so their bytes need not cross the network.
            spans[:] = [b""] * len(spans)
        return partition

    def _send(self, partition: EncodedPartition) -> None:
        with (
            closing(connect(self.settings)) as transport,
            closing(Delivery(transport, self.settings, partition.tally)) as delivery,
        ):
            for origin, *_, spans, _ in partition.traces:
                delivery.add(origin, spans)
            delivery.finish()


def _shift(trace: Trace, shift_ns: int) -> None:
    for span in trace.spans:
        span.start_ns = min(span.start_ns + shift_ns, _LAST_TIME_NS)
        span.end_ns = min(span.end_ns + shift_ns, _LAST_TIME_NS)
        for event in span.events:
            event.time_ns = min(event.time_ns + shift_ns, _LAST_TIME_NS)
