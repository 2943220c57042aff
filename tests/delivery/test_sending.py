"""A `Delivery` by itself: what its tally says of a failure, its pace, and the transport that it borrows."""

import threading
import time
from contextlib import closing

import pytest

from agenttrace_export import read_traces
from agenttrace_export.delivery.batch import Batcher
from agenttrace_export.delivery.sending import Delivery, DeliveryTally, connect
from agenttrace_export.delivery.settings import resolve
from agenttrace_export.model.trace import Origin
from agenttrace_export.otlp.encode import Encoder, span_ids
from agenttrace_export.testing import Fault, Receiver, decode_request
from tests.delivery.backends import answering, ids_in
from tests.otlp.spans import span_with, trace_of
from tests.support import REACT, REACT_SPANS, closed_port, send, wait_until

pytestmark = pytest.mark.usefixtures("quick_retries")


def feed(delivery, settings):
    encoder = Encoder(settings.resource, settings.max_request_bytes)
    for trace in read_traces(REACT):
        for origin, spans in encoder.encode(trace, []):
            delivery.add(origin, spans)
    delivery.finish()


def deliver(transport, settings, reached=False, **options):
    tally = DeliveryTally(reached=reached)
    with closing(Delivery(transport, settings, tally, **options)) as delivery:
        feed(delivery, settings)
    return tally


@pytest.mark.parametrize(
    ("fault", "retryable"),
    [
        (Fault.unavailable(), True),
        (Fault(delay=60), True),
        (Fault.refused(), False),
        (Fault.too_large(), False),
    ],
    ids=["busy", "silent", "refusing", "too large"],
)
def test_a_tally_tells_an_outage_from_a_refusal(protocol, fault, retryable):
    with Receiver(protocol, then=fault) as receiver:
        timeout = 1 if fault.delay else None
        settings = resolve(
            {"protocol": protocol, "endpoint": receiver.endpoint, "retry_for": 0, "timeout": timeout}
        )
        with closing(connect(settings)) as transport:
            tally = deliver(transport, settings)
    assert (bool(tally.failure), tally.retryable, tally.reached) == (True, retryable, True)


def test_a_tally_has_the_wait_that_was_too_long_for_it(protocol):
    with Receiver(protocol, then=Fault.unavailable(retry_after=3600)) as receiver:
        settings = resolve({"protocol": protocol, "endpoint": receiver.endpoint})
        with closing(connect(settings)) as transport:
            assert deliver(transport, settings).retry_after == 3600


@pytest.mark.parametrize(
    ("reached", "said"), [(False, "cannot be reached"), (True, "we retry for at most 0 s")]
)
def test_a_receiver_that_answered_an_earlier_delivery_is_down_and_not_mistyped(protocol, reached, said):
    with closed_port() as port:
        settings = resolve({"protocol": protocol, "endpoint": f"http://127.0.0.1:{port}", "retry_for": 0})
        with closing(connect(settings)) as transport:
            tally = deliver(transport, settings, reached=reached)
    assert (said in tally.failure, tally.retryable, tally.reached) == (True, True, reached)


def test_a_transport_serves_one_delivery_after_another(route):
    with Receiver(route.protocol, faults=[Fault.refused()]) as receiver:
        settings = resolve({"endpoint": receiver.endpoint, **vars(route)})
        with closing(connect(settings)) as transport:
            assert [deliver(transport, settings).exported for _ in range(3)] == [0, REACT_SPANS, REACT_SPANS]


@pytest.mark.parametrize("batch_size", [1, 512], ids=["while adding", "while finishing"])
def test_closing_from_another_thread_does_not_outwait_a_silent_receiver(batch_size):
    with Receiver("http", then=Fault(delay=600)) as receiver:
        settings = resolve(
            {"protocol": "http", "endpoint": receiver.endpoint, "batch_size": batch_size, "timeout": 0}
        )
        with closing(connect(settings)) as transport:
            delivery = Delivery(transport, settings, tally := DeliveryTally())
            feeding = threading.Thread(target=feed, args=(delivery, settings), daemon=True)
            feeding.start()
            wait_until(lambda: receiver.requests)
            delivery.close(wait=0)
            feeding.join(60)
            assert (feeding.is_alive(), len(receiver.requests), tally.exported) == (False, 1, 0)


def test_spans_go_no_faster_than_the_limit(receiver):
    began = time.monotonic()
    assert send(receiver, max_spans_per_second=200, batch_size=10).spans_exported == REACT_SPANS
    assert time.monotonic() - began >= REACT_SPANS / 200


def test_no_request_holds_more_than_a_seconds_spans():
    batches = Batcher(resolve({"max_spans_per_second": 10})).add(Origin("lib", "shop"), [b"span"] * 35)
    assert [batch.count for batch in batches] == [10, 10, 10]


@pytest.mark.parametrize("limit", [{"batch_size": 100}, {"max_request_bytes": 20_000}], ids=str)
def test_spans_of_many_origins_share_requests_and_keep_their_own(limit):
    settings = resolve(limit)
    batcher, encoder = Batcher(settings), Encoder({}, 1 << 20)
    traces = [trace_of(span_with({"pod": n % 90}), origin=Origin("lib", f"{n % 90}")) for n in range(1000)]
    encoded = [each for trace in traces for each in encoder.encode(trace, [])]
    batches = [batch for each in encoded for batch in batcher.add(*each)] + batcher.drain()
    assert len(batches) <= 10
    assert all(len(batch.request()) <= batch.size <= settings.max_request_bytes for batch in batches)
    halves = [half.request() for batch in batches for half in batch.halves()]
    spans = list(decode_request(b"".join(halves)))
    assert [int(resource["service.name"]) for resource, _, _ in spans] == [
        s.attributes["pod"] for *_, s in spans
    ]
    assert len(spans) == 1000


@pytest.mark.parametrize(
    "positions",
    [slice(1), slice(40, 41), slice(-1, None), slice(30), slice(60), slice(20, None), slice(0, None, 2)],
    ids=str,
)
@pytest.mark.parametrize("fault", [Fault.refused(), Fault.too_large()], ids=["invalid", "too large"])
def test_spans_that_are_always_refused_are_rejected_and_the_rest_arrive(fault, positions):
    bad = set([span.span_id for trace in read_traces(REACT) for span in trace.spans][positions])
    accepted, answered = [], []

    def answer(payload, *_):
        ids = {span_id for _, span_id in ids_in(payload)}
        accepted.extend(() if bad & ids else ids)
        return fault if bad & ids else Fault()

    with answering("http", answer) as receiver:
        settings = resolve({"protocol": "http", "endpoint": receiver.endpoint})
        with closing(connect(settings)) as transport:
            tally = deliver(transport, settings, on_answered=answered.extend, isolate=True)
    assert tally.failure is None
    assert tally.exported == len(accepted) == REACT_SPANS - len(bad)
    assert tally.rejected == len(bad)
    assert sorted(span_id.hex() for _, span_id in span_ids(answered)) == sorted([*accepted, *bad])


def test_spans_are_not_given_up_when_all_are_refused(protocol):
    with Receiver(protocol, then=Fault.refused("no such project")) as receiver:
        settings = resolve({"protocol": protocol, "endpoint": receiver.endpoint})
        with closing(connect(settings)) as transport:
            tally = deliver(transport, settings, on_answered=print, isolate=True)
    assert "no such project" in tally.failure
    assert tally.rejected == 0
    assert len(receiver.requests) < 50
