"""The real clients of OpenAI and Anthropic, against a model that counts what it serves."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from agenttrace_export import FatalError, recorded
from tests.ecosystem.loops import QUESTION, STREAM, WAYS, chat_loop, converse
from tests.ecosystem.model import CACHED, THOUGHT, counted, model_calls

CHAT, TOOL = "chat sunny-1", ".execute_tool weather"


@pytest.fixture
def log(log):
    log.restart(auto_instrument=["openai", "anthropic"])
    return log


@pytest.fixture
def create(model):
    import openai

    with openai.OpenAI(api_key="none") as client:
        yield client.chat.completions.create


@pytest.mark.parametrize("way", WAYS)
def test_a_tool_loop_with_no_wrapper_is_one_run_with_every_token(log, model, way):
    converse(way)
    (trace,) = log.traces()
    assert log.outlines() == [["action conversation", *[f".{CHAT}", TOOL] * 2, f".{CHAT}"]]
    assert counted(trace) == model.served()
    assert {span.attributes["gen_ai.usage.cache_read.input_tokens"] for span in model_calls(trace)} == {
        CACHED
    }
    assert trace.root.attributes["agenttrace.run.outcome"] == "completed"


@pytest.mark.parametrize("way", WAYS)
def test_a_reply_that_a_recorded_function_returns_counts_once(log, model, way):
    with recorded("trip"):
        converse(way, wrap=recorded("ask"))
    ask = ".action ask", f"..{CHAT}"
    assert log.outlines() == [["action trip", *ask, TOOL, *ask, TOOL, *ask]]
    assert counted(*log.traces()) == model.served()


def test_a_whole_reply_or_stream_that_is_handed_up_counts_once(log, model, create):
    @recorded
    def whole():
        return create(model="sunny-1", messages=[QUESTION])

    @recorded
    def pieces():
        yield from create(model="sunny-1", messages=[QUESTION], **STREAM)

    @recorded
    def unread():
        return create(model="sunny-1", messages=[QUESTION], **STREAM)

    with recorded("trip"):
        whole(), list(pieces()), list(unread())
    assert counted(*log.traces()) == model.served()


def test_loops_that_run_at_once_stay_apart(log, model):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(converse, ["openai_plain", "openai_async", "anthropic_plain", "openai_streamed"]))
    assert [len(model_calls(trace)) for trace in log.traces()] == [3] * 4
    assert counted(*log.traces()) == model.served()


def test_a_loop_goes_on_after_its_tool_has_asked_a_model_itself(log, model, create):
    def with_a_sub_agent(ask):
        return lambda *request: (ask(*request), create(model="sunny-1", messages=[QUESTION]))[0]

    converse("openai_plain", wrap=with_a_sub_agent)
    assert [len(model_calls(trace)) for trace in log.traces()] == [3, 1, 1, 1]


def test_a_tool_call_that_is_never_answered_joins_nothing(log, create):
    create(model="sunny-1", **next(chat_loop()))
    create(model="sunny-1", messages=[QUESTION])
    log.logger.close()
    assert [trace.outcome for trace in log.traces()] == ["unfinished", "completed"]


@pytest.mark.parametrize(
    "way", ["openai_plain", "openai_async_streamed", "anthropic_plain", "anthropic_stream_helper"]
)
def test_a_failed_call_is_a_span(log, model, way):
    import anthropic
    import openai

    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)):
        converse(way, model="broken")
    (trace,) = log.traces()
    (call,) = model_calls(trace)
    assert (call.name, call.failed, "no such model" in call.status_message) == ("chat broken", True, True)
    assert call.attributes["error.type"].endswith("BadRequestError")
    assert trace.root.attributes["agenttrace.run.outcome"] == "failed"


def test_a_request_is_inside_its_call_and_work_during_a_stream_is_not(log, create):
    log.restart(auto_instrument=["openai", "httpx2"])
    with recorded("trip"), create(model="sunny-1", messages=[QUESTION], **STREAM) as stream:
        next(stream)
        with recorded("meanwhile"):
            create(model="sunny-1", messages=[QUESTION])
    assert log.outlines() == [
        ["action trip", f".{CHAT}", "..POST", ".action meanwhile", f"..{CHAT}", "...POST"]
    ]


def test_a_long_conversation_keeps_its_tokens_and_its_last_message(log, model, create):
    create(model="sunny-1", messages=[{"role": "user", "content": f"turn {n}"} for n in range(300)])
    (trace,) = log.traces(capture_content=True)
    assert counted(trace) == model.served()
    assert "turn 299" in model_calls(trace)[0].attributes["gen_ai.input.messages"]


def test_live_spans_are_those_of_the_log(log, model, receiver):
    log.restart(
        auto_instrument=["openai", "httpx2"], otel_endpoint=receiver.endpoint, otel_protocol=receiver.protocol
    )
    converse("openai_streamed")
    assert log.logger.flush(60)
    live, logged = (
        {(s.span_id, s.parent_span_id, s.name) for s in each}
        for each in (receiver.spans, log.traces()[0].spans)
    )
    assert (live, len(live)) == (logged, 10)


def test_embeddings_count(log, model):
    import openai

    with openai.OpenAI(api_key="none") as client:
        client.embeddings.create(model="vectors-1", input="Oslo")
    assert log.outlines()[0][-1] == ".embeddings vectors-1"
    assert counted(*log.traces()) == model.served()


def test_content_is_masked_and_cut_in_the_log_and_leaves_only_when_asked_for(log, model):
    import anthropic

    log.restart(
        auto_instrument="anthropic", max_summary_length=60, redact=lambda text: text.replace("Oslo", "*")
    )
    with anthropic.Anthropic(api_key="none") as client:
        said = "In Oslo, password=hunter2 " + "and so on " * 20 + "the end"
        client.messages.create(model="sunny-1", max_tokens=9, messages=[{"role": "user", "content": said}])
    assert not [word for word in ("Oslo", "hunter2", "the end") if word in log.path.read_text()]
    assert not [word for word in ("and so on", "It is sunny", THOUGHT) if word in repr(log.traces())]
    told = model_calls(*log.traces(capture_content=True))[0].attributes
    assert json.loads(told["gen_ai.input.messages"])[0]["parts"][0]["content"].startswith(
        "In *, password=[RED"
    )
    assert (told["agenttrace.thought"], told["agenttrace.plan"]) == (THOUGHT, "Look it up.")


def test_a_second_init_switches_a_client_off(log, model):
    log.restart(auto_instrument=["anthropic"])
    converse("openai_plain")
    assert (len(model.served()), log.events()) == (3, [])


def test_a_missing_instrumentation_is_named(log):
    with pytest.raises(FatalError, match="pip install --upgrade openinference-instrumentation-llama-index"):
        log.restart(auto_instrument=["llama-index"])


ASK_ANTHROPIC = {"model": "sunny-1", "max_tokens": 9, "messages": [QUESTION], "stream": True}


def test_a_stream_can_be_read_with_next(log, model):
    import anthropic

    async def read():
        async with anthropic.AsyncAnthropic(api_key="none") as client:
            stream = await client.messages.create(**ASK_ANTHROPIC)
            return [await anext(stream), *[event async for event in stream]]

    with recorded("trip"), anthropic.Anthropic(api_key="none") as client:
        stream = client.messages.create(**ASK_ANTHROPIC)
        for events in ([next(stream), *stream], asyncio.run(read())):
            assert (events[0].type, events[-1].type) == ("message_start", "message_stop")
    assert counted(*log.traces()) == model.served()


@pytest.mark.parametrize(("names", "partial"), [(["openai"], True), (["openai", "anthropic"], None)])
def test_a_run_is_partial_if_the_program_has_a_client_that_is_not_watched(log, model, names, partial):
    log.restart(auto_instrument=names)
    with recorded("trip"):
        converse("openai_plain")
    assert log.traces()[0].root.attributes.get("agenttrace.model_calls.partial") is partial
