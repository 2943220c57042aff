"""Any schedule of faults leaves counts that agree with what the receiver stored."""

from random import Random

import pytest

from agenttrace_export import ExportFailedError
from agenttrace_export.testing import Fault, Receiver
from tests.delivery.backends import ids_in
from tests.support import REACT, ids_of, read_spans, send

EVERY_SPAN = set(ids_of(read_spans(REACT)))
FAULTS = {
    Fault: 60,
    Fault.unavailable: 8,
    Fault.too_large: 2,
    Fault.refused: 1,
    lambda: Fault(drop=True): 3,
    lambda: Fault(reject=1, message="bad span"): 2,
}


@pytest.mark.parametrize("seed", range(60))
def test_counts_reconcile_with_the_receiver(protocol, seed, quick_retries):
    random = Random(f"{protocol}{seed}")
    faults = [make() for make in random.choices(list(FAULTS), list(FAULTS.values()), k=random.randint(1, 40))]
    limit = random.choice([None, None, random.randint(600, 9000)])
    with Receiver(protocol, faults=faults, max_request_bytes=limit) as receiver:
        try:
            summary = send(receiver, batch_size=random.choice([2, 4, 9, 30, 512]))
        except ExportFailedError as error:
            summary = error.summary
    kept = [ids_in(each.payload)[: -each.fault.reject or None] for each in receiver.requests if each.stored]
    stored = set().union(*kept)
    counts = summary.spans_exported, summary.spans_rejected, summary.spans_skipped, summary.spans_unsent
    assert stored <= EVERY_SPAN
    assert summary.spans_exported <= len(stored)
    assert min(counts) >= 0
    assert sum(counts) == summary.spans_assembled == len(EVERY_SPAN)
    assert (summary.exit_code == 0) == (summary.spans_exported == len(EVERY_SPAN))
    assert all(ids_in(request.payload) for request in receiver.requests)
    if not any(fault.drop for fault in faults):
        assert summary.spans_exported == sum(map(len, kept)) == len(stored)
        assert summary.spans_rejected == sum(request.fault.reject for request in receiver.requests)
    if summary.exit_code == 0:
        assert stored == EVERY_SPAN
