"""Byte-level damage rarely makes valid JSON of the wrong shape, so this makes it on purpose."""

import pickle
from random import Random

import pytest

from agenttrace_export import assemble_traces, load_events
from agenttrace_export.otlp.encode import Encoder, Envelope
from agenttrace_export.stats.statistics import CountingRules
from agenttrace_export.testing import decode_request
from agenttrace_export.views.terminal import statistics_lines
from agenttrace_export.views.tree import tree_lines
from tests.support import FIXTURES, assert_is_tree, records_of
from tests.views.pages import html_of

ODD = [
    None,
    True,
    -1,
    1.5,
    2**63 - 1,
    10**30,
    float("nan"),
    "",
    "7",
    "\ud800",
    "é" * 500,
    [],
    [None],
    [[1]],
    {},
    {"a": {}},
]
ODD += [
    {f"truncated{kind}": value} for kind in ("String", "List", "Object") for value in ("x", [1], {}, None)
]


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def assert_usable(traces):
    """Whatever was built can be sent, and shown in every view."""
    for trace in traces:
        assert_is_tree(trace)
        request = Envelope(trace.origin, {}).request(Encoder({}, 1 << 20).encode(trace, [])[0][1])
        assert [span for _, _, span in decode_request(request)] == trace.spans
        assert all(line.plain.encode() for line in tree_lines(trace, 80))
    assert not traces or list(statistics_lines(CountingRules()(traces), None, [], 80))


def one_run():
    records = records_of("python-react")
    return [record for record in records if record["inputRunId"] == records[0]["inputRunId"]]


@pytest.mark.parametrize(
    "load", [one_run, lambda: load_events([FIXTURES / "agenttrace", FIXTURES / "formats"])]
)
def test_any_value_in_any_field_crashes_nothing(load, rounds=60):
    random, original = Random(0), pickle.dumps(load())
    for _ in range(rounds):
        records = pickle.loads(original)
        for holder, key in random.sample([slot for record in records for slot in slots(record)], 25):
            holder[key] = random.choice(ODD)
        cap = random.choice([16, 100, 65536])
        traces = assemble_traces(records, capture_content=True, max_content_bytes=cap, openinference=True)
        assert_usable(traces)
    assert html_of(traces).encode()
