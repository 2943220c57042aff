from unittest.mock import MagicMock

import pytest
from langchain_core.messages import AIMessage

from agenttrace_export import instrument_agent
from agenttrace_export.recorder.replies.reply import reasoning_in_text
from tests.recorder.servers import TEXT, web_server

ASK = {"model": "any", "messages": [{"role": "user", "content": "Ship?"}]}
ALL_THREE = {"thought": "T", "plan": "1. a\n2. b", "reflection": "R"}


class Caller:
    def outer(self, work, then=lambda value: value):
        return then(self.inner(work))

    def inner(self, work):
        return work()


@pytest.fixture
def caller(log):
    return instrument_agent(Caller())


@pytest.fixture(scope="module")
def url():
    with web_server() as address:
        yield address


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("<think>T</think><Plan>1. a\n2. b</Plan> so <reflection kind='x'>R</reflection>", ALL_THREE),
        ("# Reply\n## Thinking\nT\n\n## Plan\n1. a\n2. b\n### Reflection:\nR\n## Result of it\nx", ALL_THREE),
        ("Thought 1: T\r\nAction: look\n**Plan:** 1. a\n2. b\n- Reflection: R\nFinal Answer: x", ALL_THREE),
        ('{"reasoning": "T", "Plan": ["1. a", "2. b"], "reflection": "R", "answer": 1}', ALL_THREE),
        ('Here:\n```json\n{"thought": "T"}\n```', {"thought": "T"}),
        ("T</think>Done.", {"thought": "T"}),
        ("<think>T, cut short", {"thought": "T, cut short"}),
        ("Thought: a\nObservation: x\nThought: b", {"thought": "a\nb"}),
        ("I think the plan: is fine, on reflection.", {}),
        ("## Planets\nMars", {}),
    ],
)
def test_markers(text, found):
    assert reasoning_in_text(text) == found


@pytest.mark.parametrize("piece", ["<think ", "<think>", "```{", "``` ", "# plan\n", "*", " ", "[", "plan 1"])
def test_hostile_text_is_searched_in_one_pass(piece):
    assert set(reasoning_in_text("plan\n" + piece * 200_000)) <= {"thought"}


def openai_at(url):
    from openai import OpenAI

    return OpenAI(base_url=url, api_key="k")


def anthropic_at(url):
    from anthropic import Anthropic

    return Anthropic(base_url=url, api_key="k")


@pytest.mark.parametrize(
    "ask",
    [
        lambda url: openai_at(url).chat.completions.create(**ASK),
        lambda url: openai_at(url).chat.completions.create(**ASK).model_dump(),
        lambda url: openai_at(url).responses.create(model="any", input="Ship?"),
        lambda url: anthropic_at(url).messages.create(max_tokens=9, **ASK),
        lambda url: AIMessage(
            [{"type": "reasoning", "reasoning": "Stock is fine."}, TEXT],
            response_metadata={"model_name": "stub-1"},
            usage_metadata={"input_tokens": 11, "output_tokens": 5, "total_tokens": 16},
        ),
    ],
    ids=["openai-chat", "openai-dict", "openai-responses", "anthropic", "langchain"],
)
def test_real_responses_are_read_and_counted_once(log, caller, url, ask):
    caller.outer(lambda: ask(url))
    (body,) = log.bodies("cognitive")
    assert body.pop("duration_ms") > 0
    counts = {"model": "stub-1", "prompt_tokens": 11, "completion_tokens": 5}
    said = {"text": TEXT, "thought": "Stock is fine.", "plan": "Ship it.", "reflection": None}
    assert body.items() >= (said | counts).items()
    assert log.outlines() == [["action outer", ".action inner", "..chat stub-1"]]


def test_a_client_itself_can_be_instrumented(log, url):
    client = openai_at(url)
    instrument_agent(client.chat.completions, methods=["create"]).create(**ASK)
    assert log.outlines() == [["action create", ".chat stub-1"]]


def test_a_reply_with_no_markers_has_nulls_and_counts_once_through_a_framework(log):
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel

    instrument_agent(GenericFakeChatModel(messages=iter(["Hello."]))).invoke("Hi")
    empty = dict.fromkeys(["thought", "plan", "reflection", "model", "prompt_tokens", "completion_tokens"])
    (body,) = log.bodies("cognitive")
    assert body == {"text": "Hello.", "response_id": body["response_id"], **empty}


def test_the_text_of_a_reply_is_not_a_second_reply_but_a_second_call_is(log, caller):
    caller.outer(lambda: AIMessage("<think>T</think>"), lambda message: message.content)
    assert len(log.bodies("cognitive")) == 1
    caller.inner(lambda: [caller.inner(lambda: "Thought: same") for _ in range(2)])
    assert len(log.bodies("cognitive")) == 3


@pytest.mark.parametrize(
    "value",
    [
        None,
        3,
        "Shipped.",
        ["<think>T</think>"],
        {"choices": ["a"]},
        {"type": "message"},
        {"plan": 3},
        MagicMock(),
    ],
)
def test_other_values_give_no_event(log, caller, value, caplog):
    caller.inner(lambda: value)
    assert (log.bodies("cognitive"), caplog.records) == ([], [])
