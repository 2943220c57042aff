"""What a cut keeps: the shape of a conversation, what a span is, and a count of all that went."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenttrace_export import read_traces
from agenttrace_export.model.content import cut_text, fit_json, fit_messages
from agenttrace_export.model.trace import Origin, SpanEvent, SpanExtras, SpanLink
from agenttrace_export.testing import decode_origins
from tests.otlp.spans import request_of, span_with, trace_of
from tests.otlp.test_codec import MESSAGES, sent
from tests.support import FLINK

FACTS = {
    "gen_ai.request.model": "a-model-with-a-long-name-2026-01-01",
    "agenttrace.run.outcome": "unfinished",
    "gen_ai.response.finish_reasons": ("content_filter",),
}


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def called(text):
    call = {
        "type": "tool_call",
        "id": "call-" + "7" * 70,
        "name": "track_parcel",
        "arguments": {"note": text},
    }
    return {"role": "assistant", "parts": [call], "finish_reason": "tool_call"}


def shape(message):
    parts = [(part["type"], part.get("id"), part.get("name")) for part in message["parts"]]
    return message["role"], message.get("finish_reason"), parts


def left_out(message):
    mark = re.fullmatch(r"\[… (\d+) left out\]", message["parts"][0].get("content", ""))
    return int(mark[1]) if mark else 0


texts = st.builds(str.__mul__, st.sampled_from(["a ", "é漢", '"']), st.integers(0, 400))
messages = st.builds(said, st.sampled_from(["system", "user", "assistant"]), texts) | st.builds(called, texts)


@given(st.lists(messages, min_size=1, max_size=12), st.integers(100, 3000), st.integers(100, 3000))
def test_each_message_keeps_its_shape_or_is_counted_in_its_place_through_two_cuts(whole, first, second):
    text, _ = fit_messages(json.loads(fit_messages(whole, first)[0]), second)
    assert len(text.encode()) <= second
    position = 0
    for message in json.loads(text):
        assert left_out(message) or shape(message) == shape(whole[position])
        position += left_out(message) or 1
    assert position == len(whole)


def test_the_users_question_outlasts_the_instructions_and_the_tool_rounds():
    question = said("user", "Where is parcel P-7001? It was due on Monday.")
    result = {"role": "user", "parts": [{"type": "tool_call_response", "response": "depot " * 200}]}
    text, _ = fit_messages([said("system", "Rules. " * 200), question, *[called("x"), result] * 20], 500)
    assert question in json.loads(text)


def test_a_logged_conversation_keeps_its_question_under_a_small_cap():
    def questions(**options):
        traces = read_traces(FLINK / "verbose", capture_content=True, **options)
        chats = [json.loads(span.attributes.get(MESSAGES, "[]")) for trace in traces for span in trace.spans]
        return [m["parts"][0]["content"][:20] for chat in chats for m in chat if m["role"] == "user"]

    assert questions(max_content_bytes=500) == questions() != []


def test_items_that_are_left_out_of_a_value_are_counted_in_their_place():
    numbers = json.loads(fit_json(list(range(1000)), 200)[0])
    assert f"[… {1001 - len(numbers)} left out]" in numbers
    fields = json.loads(fit_json({f"k{n}": n for n in range(1000)}, 200)[0])
    assert fields["…"] == f"[… {1001 - len(fields)} left out]"


@pytest.mark.parametrize("limit", [2000, 50_000])
def test_a_crowded_span_keeps_what_it_is_and_counts_what_it_lost(limit):
    events = tuple(SpanEvent("new_token", n, {}) for n in range(5000))
    links = tuple(SpanLink("cd" * 16, f"{n + 1:016x}", {}) for n in range(2000))
    content = {f"llm.input_messages.{n}.message.content": "hi" for n in range(2000)}
    span = span_with(FACTS | content, events=events, extras=SpanExtras(links=links, dropped_events=7))
    span.name = "chat a-model-with-a-long-name-2026-01-01"
    cut = sent(span, max_request_bytes=limit)
    assert (cut.name, cut.attributes.items() >= FACTS.items()) == (span.name, True)
    assert len(cut.events) + cut.extras.dropped_events == 5007
    assert len(cut.extras.links) + cut.extras.dropped_links == 2000
    assert len(cut.attributes) + cut.extras.dropped_attributes == len(span.attributes)
    assert cut.events[-1] == events[-1]


def test_a_cut_leaves_no_part_of_a_credential():
    text = "word " * 30 + "sk-proj-" + "Ab3Zq9" * 8 + " word" * 30
    for limit in range(140, 420, 7):
        cuts = cut_text(text, limit), fit_json({"a": text}, limit), fit_messages([said("user", text)], limit)
        assert all(text in str(cut) or "Ab3" not in str(cut) for cut in cuts)


def test_no_text_of_a_request_holds_a_nul():
    def request(nul):
        text = f"a{nul}b"
        values = {text: text, "list": (text,), MESSAGES: json.dumps([text, "C:\\u0000"]), "plain": "\\u0000"}
        extras = SpanExtras(trace_state=text, links=(SpanLink("cd" * 16, "ef" * 8, values, 0, text),))
        span = span_with(values, events=(SpanEvent(text, 1, {"map": values}),), extras=extras)
        span.name, span.status_code, span.status_message = text, "ERROR", text
        return request_of(trace_of(span, origin=Origin(text, text, values, text, text, values, text)))

    assert request("\0") == request("\ufffd")
    [(_, [span])] = decode_origins(request("\0"))
    assert json.loads(span.attributes[MESSAGES]) == ["a\ufffdb", "C:\\u0000"]
    assert span.attributes["plain"] == "\\u0000"


def test_a_replaced_nul_counts_toward_the_length_limit():
    assert sent(span_with({"a": "\0" * 9}), max_value_length=9).attributes == {"a": "\ufffd\ufffd…"}
