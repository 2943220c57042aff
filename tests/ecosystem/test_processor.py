"""`SpanProcessor` on a provider of the application's, with spans made by hand."""

import gc
import json
import os
import weakref
from contextlib import ExitStack

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import set_span_in_context

from agenttrace_export import ALogger, SpanProcessor, read_traces, recorded
from tests.ecosystem.model import counted

AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "shop"}
TOOL = {"openinference.span.kind": "TOOL", "tool.name": "stock"}
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "tiny-1",
    "gen_ai.usage.input_tokens": 5,
    "gen_ai.usage.output_tokens": 2,
}


@pytest.fixture
def provider(log):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SpanProcessor())
    return provider


@pytest.fixture
def span(provider):
    tracer = provider.get_tracer("app")
    return lambda name, attributes=None: tracer.start_as_current_span(name, attributes=attributes)


def test_spans_and_our_calls_nest_both_ways_and_other_spans_are_left_out(log, span):
    with span("health check"):
        pass
    with ExitStack() as stack:
        for each in (
            recorded("trip"),
            span("a", AGENT),
            span("x"),
            span("t", TOOL),
            span("y"),
            recorded("inner"),
        ):
            stack.enter_context(each)
        stack.enter_context(span("c", CHAT))
    assert log.outlines() == [
        ["action trip", ".invoke_agent shop", "..execute_tool stock", "...action inner", "....chat tiny-1"]
    ]


def test_a_span_may_say_what_it_is_after_it_has_begun(log, span):
    with span("a") as agent:
        agent.set_attributes(AGENT)
        with recorded("inner"), span("c") as chat:
            chat.set_attributes(CHAT)
    assert log.outlines() == [["action shop", ".action inner", "..chat tiny-1"]]


def test_the_applications_outermost_span_holds_its_model_calls_together(log, span):
    with span("POST /ask"), span("handler"):
        for _ in range(2):
            with span("c", CHAT):
                pass
    assert log.outlines() == [["action POST /ask", ".chat tiny-1", ".chat tiny-1"]]
    assert counted(*log.traces()) == [(5, 2)] * 2


def test_a_run_joins_the_applications_trace_when_asked(log, span):
    log.restart(join_trace=True)
    with span("POST /ask") as request, span("c", CHAT):
        pass
    assert [trace.trace_id for trace in log.traces()] == [f"{request.context.trace_id:032x}"]


def test_spans_that_are_never_current_follow_their_own_parents(log, provider):
    tracer = provider.get_tracer("app")
    agents = [tracer.start_span("a", attributes=AGENT) for _ in range(2)]
    agents[0].end()
    for agent in agents:
        tracer.start_span("c", set_span_in_context(agent), attributes=CHAT).end()
    agents[1].end()
    assert log.outlines() == [["action shop", ".chat tiny-1"]] * 2


def test_a_tools_content_is_masked_by_name_and_its_failure_is_kept(log, span):
    given = {
        "input.value": json.dumps({"sku": "A1", "password": 1234}),
        "session.id": "s-1",
        "user.id": "ada",
    }
    with pytest.raises(KeyError), span("t", TOOL | given):
        raise KeyError("A1")
    tool = log.traces(capture_content=True)[0].spans[1]
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {
        "sku": "A1",
        "password": "[REDACTED]",
    }
    assert [tool.attributes[name] for name in ("error.type", "session.id", "user.id")] == [
        "KeyError",
        "s-1",
        "ada",
    ]


@pytest.mark.parametrize(
    "odd",
    [{"gen_ai.output.messages": "[1, null]"}, {"gen_ai.input.messages": '[{"parts": 3}]'},
     {"output.value": "{"}, {"gen_ai.response.finish_reasons": "stop"}, {"gen_ai.response.id": 7},
     {"input.value": "[" * 9999}, {"gen_ai.usage.reasoning.output_tokens": -1},
     {"gen_ai.output.messages": "plain \ud800"}],
)  # fmt: skip
def test_an_odd_attribute_costs_no_tokens(log, span, odd, caplog):
    with span("c", CHAT | odd):
        pass
    assert (counted(*log.traces()), caplog.text) == ([(5, 2)], "")


def test_a_span_of_the_first_conventions_is_a_model_call(log, span):
    with span("c", {"gen_ai.system": "a", "gen_ai.request.model": "tiny-1", "gen_ai.usage.prompt_tokens": 5}):
        pass
    assert counted(*log.traces()) == [(5, 0)]


def test_a_processor_that_is_added_twice_writes_once_and_does_not_stop_a_flush(log, provider, span):
    provider.add_span_processor(SpanProcessor())
    provider.add_span_processor(
        BatchSpanProcessor(theirs := InMemorySpanExporter(), schedule_delay_millis=10**6)
    )
    with span("c", CHAT):
        pass
    assert provider.force_flush()
    assert (counted(*log.traces()), [dict(s.attributes) for s in theirs.get_finished_spans()]) == (
        [(5, 2)],
        [CHAT],
    )
    provider.shutdown()


def test_it_writes_to_the_logger_that_it_is_given(log, tmp_path):
    with ALogger(tmp_path / "own.jsonl") as logger:
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SpanProcessor(logger))
        provider.get_tracer("app").start_span("c", attributes=CHAT).end()
    assert (counted(*read_traces(tmp_path / "own.jsonl")), log.events()) == ([(5, 2)], [])


def test_no_span_is_kept_once_it_is_done_with(span):
    kept = []
    for _ in range(3):
        with span("request") as outer, span("a", AGENT) as agent, span("c", CHAT) as chat:
            kept += map(weakref.ref, (outer, agent, chat))
    del outer, agent, chat
    gc.collect()
    assert not any(each() for each in kept)


def test_an_output_that_is_a_subclass_of_str_is_kept(log, span):
    with span("t", TOOL) as tool:
        tool.set_attribute("output.value", type("Text", (str,), {})("4 left"))
    assert (
        "4 left" in log.spans("execute_tool", capture_content=True)[0].attributes["gen_ai.tool.call.result"]
    )


def test_a_runs_own_agent_is_called_once(log, span):
    with span("a", AGENT):
        pass
    assert [each.name for each in log.spans("invoke_agent")] == ["invoke_agent shop"]


def test_counts_are_corrected_as_those_of_any_producer_are(log, span):
    apart = {"gen_ai.usage.cache_read_input_tokens": 100, "gen_ai.usage.total_tokens": 107}
    with span("c", CHAT | apart):
        pass
    assert counted(*log.traces()) == [(105, 2)]


def test_only_a_thousand_loops_wait_for_their_tools(log, span):
    for number in range(1001):
        said = [{"role": "assistant", "parts": [{"type": "tool_call", "id": f"call_{number}", "name": "f"}]}]
        with span("c", CHAT | {"gen_ai.output.messages": json.dumps(said)}):
            pass
    assert [event["trace_id"] for event in log.events() if "ending" in event] == [log.events()[0]["trace_id"]]


def test_a_lone_surrogate_costs_no_span_its_end_and_no_call_its_tokens(log, span):
    name = os.fsdecode(b"caf\xe9")  # As a directory's listing gives it.
    with span("agent", AGENT):
        with span("tool", TOOL | {"output.value": name}):
            pass
        with span("chat", CHAT | {"llm.input_messages.0.message.content": name}):
            pass
    assert (log.traces()[0].outcome, log.tokens()) == ("completed", [(5, 2)])
    assert log.bodies("cognitive")[0]["input_messages"][0]["parts"][0]["content"] == "caf\\udce9"
