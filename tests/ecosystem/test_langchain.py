"""LangChain over openai: two instrumentations see each model call."""

import asyncio

import pytest

from agenttrace_export import recorded
from tests.ecosystem import frameworks
from tests.ecosystem.frameworks import QUESTION, chat_model, drain
from tests.ecosystem.model import counted, model_calls

GRAPHS = ["langgraph_plain", "langgraph_async", "langgraph_streamed", "langgraph_async_streamed"]
ASKS = {
    "invoke": lambda chat: chat.invoke(QUESTION),
    "ainvoke": lambda chat: asyncio.run(chat.ainvoke(QUESTION)),
    "stream": lambda chat: list(chat.stream(QUESTION)),
    "astream": lambda chat: drain(lambda: chat.astream(QUESTION)),
}
BATCHES = {
    "batch": lambda chat: chat.batch([QUESTION] * 3),
    "abatch": lambda chat: asyncio.run(chat.abatch([QUESTION] * 3)),
}


def chain():
    from langchain_core.output_parsers import StrOutputParser

    return chat_model() | StrOutputParser()


@pytest.fixture(params=[["langchain"], ["langchain", "openai"]], ids="+".join)
def log(log, request):
    log.restart(auto_instrument=[*request.param, "subprocess"])
    return log


@pytest.mark.parametrize("way", GRAPHS)
def test_a_graph_is_one_run_that_nests_with_our_calls_both_ways(log, model, way):
    with recorded("trip"):
        getattr(frameworks, way)(recorded(frameworks.weather))
    (trace,) = log.traces()
    assert counted(trace) == model.served()
    (outline,) = log.outlines()
    tool = ["..action tools", "...execute_tool weather", "....action weather", ".....process true"]
    own = [line for line in outline if not any(word in line.lower() for word in ("chat", "model"))]
    assert own == ["action trip", ".action LangGraph", *tool, *tool]


@pytest.mark.parametrize("way", ASKS)
@pytest.mark.parametrize("piped", [False, True])
def test_a_model_or_chain_by_itself_is_one_run_and_one_call(log, model, way, piped):
    ASKS[way](chain() if piped else chat_model())
    (trace,) = log.traces()
    assert counted(trace) == model.served()


@pytest.mark.parametrize("way", BATCHES)
def test_each_input_of_a_batch_is_a_run(log, model, way):
    BATCHES[way](chain())
    assert [len(model_calls(trace)) for trace in log.traces()] == [1, 1, 1]
    assert counted(*log.traces()) == model.served()


def test_a_reply_that_is_seen_in_three_ways_counts_once(log, model):
    recorded("ask")(lambda: chat_model().invoke(QUESTION))()
    assert counted(*log.traces()) == model.served()


@pytest.mark.filterwarnings("ignore:Unexpected type for token usage")
def test_a_reply_from_the_cache_is_no_call(log, model):
    from langchain_core.caches import InMemoryCache

    chat = chat_model()
    chat.cache = InMemoryCache()
    with recorded("trip"):
        chat.invoke(QUESTION), chat.invoke(QUESTION)
    assert len(model.served()) == 1
    assert counted(*log.traces()) == model.served()


def test_a_failed_call_is_one_span(log, model):
    with pytest.raises(Exception, match="no such model"):
        chat_model("broken").invoke(QUESTION)
    assert [(span.name, span.failed) for span in model_calls(*log.traces())] == [("chat broken", True)]


def test_a_failed_step_fails_the_run_and_waiting_for_a_person_does_not(log):
    from langchain_core.runnables import RunnableLambda
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from langgraph.types import interrupt

    with pytest.raises(ZeroDivisionError):
        RunnableLambda(lambda number: 1 / number).invoke(0)
    graph = StateGraph(dict).add_node("approve", lambda state: interrupt("May I?")).set_entry_point("approve")
    graph.compile(InMemorySaver()).invoke({}, {"configurable": {"thread_id": "thread-7"}})
    failed, waiting = log.traces()
    assert (failed.root.failed, failed.root.attributes["error.type"]) == (True, "ZeroDivisionError")
    assert (waiting.failed, waiting.root.attributes["session.id"]) == (False, "thread-7")
