"""The linkers: their laws on simulated jobs, and each rule on a few made-up records."""

import json
from collections import Counter
from random import Random

import pytest

from agenttrace_export import assemble_traces, export, read_traces
from agenttrace_export.formats.flink import FORMAT
from agenttrace_export.formats.flink.records import INFERRED
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.positions import NOWHERE
from tests.benchmarks import untraced
from tests.flink.simulation import Simulated, asks, calls, given, gives, logged, replies, returns, simulate
from tests.support import assert_is_tree, read_spans, records_of, spans_in, write_log

SEEDS = range(12)
MINUTE = 60_000


def parsed(records):
    parse = FORMAT.parser("-", SpanOptions())
    unlinked = [parse(json.dumps(record).encode(), NOWHERE) for record in records]
    return unlinked[0].stream, [each.record for each in unlinked]


def links(records):
    """For each record, the input of its run, or None for a fragment; and whether that is marked inferred."""
    stream, events = parsed(records)
    by_time = {each[1].time_ns: each for each in FORMAT.linker(stream, None).link(events) if each[1].event_id}
    placed = [by_time[event.time_ns] for event in events]
    inputs = {
        run_id: record["event"]["attributes"]["input"]
        for (run_id, _), record in zip(placed, records, strict=True)
        if record["eventType"] == "_input_event"
    }
    return [(inputs.get(run_id), bool(event.link_flags & INFERRED)) for run_id, event in placed]


def linked(records):
    return [placed for placed, _ in links(records)]


def fates(job):
    """For each type of event, how many are placed rightly, wrongly and not at all."""
    return Counter(
        (record["eventType"], "fragment" if placed is None else "right" if placed == owner else "wrong")
        for record, owner, placed in zip(job.records, job.owners, linked(job.records), strict=True)
    )


LOADS = pytest.mark.parametrize(
    ("gap_ms", "blocking"), [(20, False), (300, False), (1500, False), (300, True)]
)


@LOADS
def test_no_event_goes_to_a_run_of_another_input_and_most_find_their_own(gap_ms, blocking):
    jobs = [simulate(seed, gap_ms=gap_ms, blocking=blocking) for seed in SEEDS]
    found = sum(map(fates, jobs), Counter())
    assert not any(fate == "wrong" for _, fate in found)
    assert found["_chat_response_event", "fragment"] <= 0.02 * found["_chat_response_event", "right"]
    assert found["_tool_request_event", "fragment"] <= found["_tool_request_event", "right"]


@LOADS
def test_the_order_alone_places_outputs_that_repeat_nothing(gap_ms, blocking):
    found = fates(
        simulate(0, runs=200, gap_ms=gap_ms, blocking=blocking, outputs=lambda random, reply: [True])
    )
    assert (found["_output_event", "wrong"], found["_output_event", "fragment"]) == (0, 0)


@pytest.mark.parametrize(
    ("gap_ms", "blocking", "expected"),
    [(300, False, (795, 20, 0, 0)), (1500, True, (801, 15, 0, 0)), (10, False, (578, 233, 0, 24))],
    ids=["busy", "blocking", "overloaded"],
)
def test_silent_actions_misplace_some_outputs_that_repeat_nothing(gap_ms, blocking, expected):
    """docs/reference/untraced.md gives these figures."""

    def outputs(random, reply):
        return [True] * (random.random() > 0.1)

    found = Counter()
    for seed in range(3):
        job = simulate(seed, runs=400, gap_ms=gap_ms, blocking=blocking, outputs=outputs)
        for record, owner, (placed, inferred) in zip(
            job.records, job.owners, links(job.records), strict=True
        ):
            if record["eventType"] == "_output_event":
                found["fragment" if placed is None else "right" if placed == owner else "wrong"] += 1
                found["unmarked"] += placed not in (None, owner) and not inferred
    assert (found["right"], found["wrong"], found["unmarked"], found["fragment"]) == expected


@pytest.mark.parametrize(
    "messages",
    [
        [("user", "Where is my blue garden parasol?"), ("system", "Be brief.")],
        [("system", "This is about order 4712."), ("user", "Write a reply.")],
        [("user", "Order 4712 is late."), ("assistant", "Dear customer,")],
    ],
    ids=["instruction last", "id in the instruction", "reply begun"],
)
def test_a_prompt_finds_its_run_by_any_of_its_messages(messages):
    dropped, kept = "Unsubscribe me from order 4711", "Where is my blue garden parasol? It is order 4712"
    payload = {"model": "clerk", "messages": [{"role": role, "content": text} for role, text in messages]}
    assert linked([given(0, dropped), given(1, kept), logged("_chat_request_event", 2, payload)])[-1] == kept


@LOADS
def test_lost_records_misplace_hardly_an_event_that_holds_a_value_of_its_run(gap_ms, blocking):
    jobs = [simulate(seed, gap_ms=gap_ms, blocking=blocking, lost=0.08, vague=0) for seed in SEEDS]
    found = Counter(fate for job in jobs for _, fate in fates(job).elements())
    assert found["wrong"] <= 0.005 * found.total()


@pytest.mark.parametrize("lost", [0, 0.1])
def test_runs_tool_calls_and_tokens_are_exact_whatever_is_linked(lost):
    for seed in SEEDS:
        records = simulate(seed, lost=lost).records
        payloads = [record["event"]["attributes"] for record in records]
        traces = assemble_traces(records)
        attributes = [span.attributes for span in spans_in(traces)]
        assert sum(not trace.fragment for trace in traces) == sum("input" in each for each in payloads)
        assert sorted(
            its["gen_ai.tool.call.id"] for its in attributes if "gen_ai.tool.name" in its
        ) == sorted(
            {call["id"] for each in payloads for call in each.get("tool_calls", ())}
            | {call for each in payloads for call in each.get("responses", ())}
        )
        assert sum(its.get("gen_ai.usage.input_tokens", 0) for its in attributes) == sum(
            each["response"]["extra_args"]["promptTokens"] for each in payloads if "response" in each
        )
        for trace in traces:
            assert_is_tree(trace)


def in_calls(records, random):
    """Link the records a few at a time, with a linker that is saved and made again between the calls."""
    (stream, events), saved, results, done = parsed(records), None, [], 0
    while done < len(events):
        linker, step = FORMAT.linker(stream, saved), random.choice([1, 1, 3, 20])
        results += linker.link(events[done : done + step])
        saved, done = linker.save(), done + step
    return results, events


@pytest.mark.parametrize("gap_ms", [20, 300, 4 * MINUTE])
def test_a_linker_that_is_saved_and_restored_anywhere_decides_the_same(gap_ms):
    logs = [simulate(seed, gap_ms=gap_ms, lost=0.05, runs=45).records for seed in SEEDS[:6]]
    for seed, records in enumerate([*logs, records_of("trace-off")]):
        stream, events = parsed(records)
        assert in_calls(records, Random(seed)) == (FORMAT.linker(stream, None).link(events), events)


def test_a_long_log_followed_by_itself_gives_the_spans_of_one():
    records = simulate(1, runs=500, lost=0.02).records
    assert len(records) > 2000
    assert assemble_traces(records * 2) == assemble_traces(records)


def test_a_clock_that_steps_back_costs_no_link(tmp_path):
    request, call = asks(9001, "crate K-7000"), calls(5, "c1", "hours", day="Monday")
    records = [
        given(9000, "crate K-7000"),
        request,
        call,
        returns(6, call, "8 to 18"),
        replies(7, request, "Open"),
    ]
    (trace,) = read_traces(write_log(tmp_path / "events-1.log", [*records, gives(8, "Open")]))
    assert_is_tree(trace)
    assert (trace.outcome, len(trace.spans)) == ("completed", 4)
    assert not any("flink_agents.execution.incomplete" in span.attributes for span in trace.spans)


def opened(time, text, **options):
    return [given(time, text), asks(time + 1, text, **options)]


def test_an_unanswered_request_stops_being_a_candidate_but_can_still_be_answered():
    slow = opened(0, "first")
    soon, later = (
        linked([*slow, *opened(time, "second"), calls(time + 9, "c", "hours")]) for time in (50, 12 * MINUTE)
    )
    assert (soon[-1], later[-1]) == (None, "second")
    assert linked([*slow, replies(30 * MINUTE, slow[1], "Done")])[-1] == "first"
    assert linked([*slow, replies(90 * MINUTE, slow[1], "Done")])[-1] is None


def test_equal_inputs_are_two_runs_and_are_answered_in_turn():
    first, second = opened(0, "ping"), opened(10, "ping")
    answers = [
        replies(100, first[1], "pong"),
        gives(101, "pong"),
        replies(200, first[1], "pong"),
        gives(201, "pong"),
    ]
    traces = assemble_traces([*first, *second, *answers])
    assert sorted(trace.root.duration_ns // 10**6 for trace in traces) == [101, 191]
    assert [trace.outcome for trace in traces] == ["completed"] * 2


def test_an_input_that_is_tried_again_gets_the_answer_and_not_its_overdue_twin():
    records = []
    for time in (0, 1000, 2000):
        records += [
            *(its := opened(time, f"warm {time}")),
            replies(time + 300, its[1], "ok"),
            gives(time + 301, "ok"),
        ]
    records += [*opened(5000, "ping"), *(again := opened(20_000, "ping")), replies(20_300, again[1], "pong")]
    chats = [
        span for span in spans_in(assemble_traces(records)) if "gen_ai.response.model" in span.attributes
    ]
    assert {span.duration_ns // 10**6 for span in chats} == {299}


def test_a_tool_request_goes_to_a_conversation_with_its_model():
    records = [
        *opened(0, "first", model="a"),
        *opened(5, "second", model="b"),
        calls(9, "c", "hours", model="a"),
    ]
    assert linked(records)[-1] == "first"


def test_a_value_from_a_tools_result_links_the_next_call():
    lookup = calls(20, "c1", "track", crate="K-7000")
    records = [
        *opened(0, "crate K-7000"),
        *opened(5, "crate K-7001"),
        lookup,
        returns(30, lookup, {"van": "V-314"}),
    ]
    assert linked([*records, calls(40, "c2", "locate", van="V-314")])[-1] == "crate K-7000"


def test_a_parameter_that_the_model_fills_in_by_itself_is_no_evidence():
    first = opened(0, "open today?")
    call = calls(10, "c1", "hours", day="Friday")
    before = [*first, call, returns(20, call, "8 to 18"), replies(30, first[1], "Yes"), gives(31, "Yes")]
    records = [
        *opened(100, "it came on Monday"),
        *opened(105, "when?"),
        calls(120, "c2", "hours", day="Monday"),
    ]
    assert (linked(records)[-1], linked(before + records)[-1]) == ("it came on Monday", None)


def test_values_that_point_to_two_runs_link_to_neither():
    records = [
        *opened(0, "crate K-7000"),
        *opened(5, "crate K-7001"),
        calls(9, "c", "swap", a="K-7000", b="K-7001"),
    ]
    assert linked(records)[-1] is None


def test_one_action_may_ask_twice_while_another_input_waits():
    records = [given(0, "crate K-7000"), given(1, "crate K-7001")]
    records += [
        asks(2, "Price of crate K-7000"),
        asks(3, "Weight of crate K-7000"),
        asks(4, "Price of crate K-7001"),
    ]
    assert linked(records)[2:] == ["crate K-7000", "crate K-7000", "crate K-7001"]


def test_a_request_finds_its_input_behind_many_that_were_dropped():
    records = [given(time, "spam " + "x" * time) for time in range(40)]
    assert linked([*records, *opened(50, "where is my parcel")])[-1] == "where is my parcel"


def test_outputs_that_say_nothing_follow_the_order_of_the_replies():
    a, b, c = opened(0, "first"), opened(5, "second"), opened(50, "third")
    records = [*a, *b, replies(20, a[1], "yes"), replies(21, b[1], "no"), gives(22, True), gives(23, False)]
    assert linked([*records, *c, replies(60, c[1], "maybe"), gives(61, True)])[6:] == [
        "first",
        "second",
        *["third"] * 4,
    ]


def test_a_retrieval_response_names_its_request():
    request = logged("_context_retrieval_request_event", 1, {"query": "first"})
    response = logged("_context_retrieval_response_event", 9, {"request_id": request["event"]["id"]})
    assert (
        linked([given(0, "first"), request, *opened(5, "second"), response, asks(10, "Summarise")])[-2:]
        == ["first"] * 2
    )


def test_a_python_tool_that_failed_is_known_by_what_the_model_is_told():
    run, call = opened(0, "first"), calls(5, "c", "track")
    records = [
        *run,
        call,
        returns(6, call, "Tool `track` execute failed."),
        replies(7, run[1], "Sorry"),
        gives(8, "Sorry"),
    ]
    (trace,) = assemble_traces(records, capture_content=True)
    (tool,) = [span for span in trace.spans if span.failed]
    assert (trace.outcome, tool.status_message) == ("recovered", "Tool `track` execute failed.")
    assert "gen_ai.tool.call.result" not in tool.attributes


def test_calls_past_the_end_of_a_list_that_flink_cut_still_count():
    call = calls(5, "c0", "track")
    response = returns(6, call, 1)
    response["event"]["attributes"]["responses"]["c1"] = 2
    payload = call["event"]["attributes"]
    payload["tool_calls"] = {"truncatedList": payload["tool_calls"], "omittedElements": 1}
    (trace,) = assemble_traces([*opened(0, "first"), call, response])
    names = sorted(span.name for span in trace.spans if "tool" in span.name)
    assert names == ["execute_tool track", "execute_tool unknown"]


def test_javas_spelling_of_0_2_gives_the_spans_of_pythons():
    text = json.dumps(records_of("release-0.2.0"))
    for python, java in {
        "flink_agents.api.events.event.": "org.apache.flink.agents.api.",
        "flink_agents.api.events.chat_event.": "org.apache.flink.agents.api.event.",
        "flink_agents.api.events.tool_event.": "org.apache.flink.agents.api.event.",
        '"request_id"': '"requestId"',
        '"tool_calls"': '"toolCalls"',
        '"extra_args"': '"extraArgs"',
        '"external_ids"': '"externalIds"',
    }.items():
        text = text.replace(python, java)
    expected = assemble_traces(records_of("release-0.2.0"), capture_content=True)
    assert assemble_traces(json.loads(text), capture_content=True) == expected


def test_neither_records_nor_the_saved_state_hold_a_word_of_content():
    stream, events = parsed(simulate(3).records)
    said = repr(events)
    linker = FORMAT.linker(stream, None)
    linker.link(events)
    for word in ("refund", "Monday", "K-70", "Noted", "its way"):
        assert word not in said and word.encode() not in linker.save()


@pytest.mark.parametrize("dialect", ["0.3", "tracing off"])
def test_runs_that_never_end_are_forgotten(dialect):
    records = [given(number * 10_000, f"crate K-{number}") for number in range(6500)]
    if dialect == "tracing off":
        records = [{**r, "event": None, "eventId": r["event"]["id"]} for r in records]
    stream, events = parsed(records)
    linker = FORMAT.linker(stream, None)
    linker.link(events[:2500])
    earlier_size = len(linker.save())
    linker.link(events[2500:])
    assert len(linker.save()) < 1.1 * earlier_size


def test_many_runs_open_at_once_are_all_linked_with_any_number_of_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("agenttrace_export.read.pieces.PIECE_BYTES", 200_000)
    log = tmp_path / "events-1.log"
    runs = untraced.many_open(log, 1_000_000) + untraced.tracing_off(log, 100_000, append=True)
    assert runs > 400
    traces = list(read_traces(log, workers=1))
    assert Counter(trace.outcome for trace in traces) == {"completed": runs}
    assert read_spans(log, workers=2) == spans_in(traces)
    assert export(log, dry_run=True).diagnostic_counts == {"TRACING_DISABLED": 2}


CITIES = ["Oslo", "Lima", "Cairo", "Paris", "Tokyo", "Quito"]


@pytest.mark.parametrize(
    "form",
    [
        lambda city, random: random.choice(["Weather in {}?", "Do I need a coat in {} today", "{}"]).format(
            city
        ),
        lambda city, random: {
            "user": random.choice(["ann", "bob"]),
            "city": city,
            "at": random.getrandbits(30),
        },
    ],
    ids=["words", "one field of many"],
)
def test_a_job_that_drops_inputs_and_wraps_the_rest_in_a_template_has_its_requests_placed(form):
    placed = Counter()
    for random in map(Random, range(10)):
        records, owners = [], []
        for time in range(0, 150_000, 5000):
            value = form(random.choice(CITIES), random)
            story = [given(time, value)]
            if random.random() > 0.3:
                asked = value["city"] if isinstance(value, dict) else value
                story.append(
                    asks(time + 9, f"You are a weather bot. In 2026, tell the user about today: {asked}")
                )
                story += [replies(time + 500, story[1], "It is wet."), gives(time + 509, "done")]
            records += story
            owners += [value] * len(story)
        placed += fates(Simulated(records, owners))
    assert not any(fate == "wrong" for _, fate in placed)
    assert placed["_chat_request_event", "fragment"] <= 0.02 * placed["_chat_request_event", "right"]


def test_runs_that_take_each_step_together_are_linked_by_their_ids():
    texts = [f"crate K-{7000 + number}" for number in range(1000)]
    times = iter(range(10**6))
    inputs = [given(next(times), text) for text in texts]
    requests = [asks(next(times), f"Find {text}") for text in texts]
    tools = [calls(next(times), text, "track", crate=text[6:]) for text in reversed(texts)]
    results = [returns(next(times), call, "found") for call in tools]
    answers = [replies(next(times), request, f"Case {n + 1000}") for n, request in enumerate(requests)]
    outputs = [gives(next(times), f"Case {n + 1000}") for n in range(len(texts))]
    records = inputs + requests + tools + results + answers + outputs
    assert linked(records) == texts * 2 + texts[::-1] * 2 + texts * 2
