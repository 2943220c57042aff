"""Replies that recorded calls return or yield: each is read whole, and counted once."""

import copy
import json
import threading
from functools import reduce
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from operator import add

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage

from agenttrace_export import recorded

ASK = {"model": "any", "messages": [{"role": "user", "content": "Ship?"}]}
ARGUMENTS = ['{"sacks": 6, ', '"password": "hunter2"}']
CALL = {"type": "tool_call", "id": "t1", "name": "order", "arguments": {"sacks": 6, "password": "[REDACTED]"}}

# Made-up answers, in each provider's shape. All say the same.
CHAT = {"id": "r1", "model": "tiny", "created": 1}
CHAT_USAGE = {"prompt_tokens": 20, "completion_tokens": 9, "total_tokens": 29,
              "prompt_tokens_details": {"cached_tokens": 8},
              "completion_tokens_details": {"reasoning_tokens": 3}}  # fmt: skip
CHAT_CALL = {"index": 0, "id": "t1", "type": "function"}
RESPONSE = {
    "id": "r1", "object": "response", "model": "tiny", "created_at": 1, "status": "incomplete",
    "incomplete_details": {"reason": "max_output_tokens"},
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "On it."}]},
               {"type": "function_call", "call_id": "t1", "name": "order", "arguments": "".join(ARGUMENTS)}],
    "usage": {"input_tokens": 20, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 8},
              "output_tokens_details": {"reasoning_tokens": 3}},
}  # fmt: skip
MESSAGE = {"id": "r1", "type": "message", "role": "assistant", "model": "tiny"}
MESSAGE_USAGE = {"input_tokens": 10, "cache_read_input_tokens": 8, "cache_creation_input_tokens": 2}
USE = {"type": "tool_use", "id": "t1", "name": "order"}


def chunk(delta, reason=None):
    choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
    return {**CHAT, "object": "chat.completion.chunk", "choices": choices}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


WHOLE = {
    "/chat/completions": {**CHAT, "object": "chat.completion", "usage": CHAT_USAGE, "choices": [{
        "index": 0, "finish_reason": "length", "message": {"content": "On it.", "tool_calls": [
            {**CHAT_CALL, "function": {"name": "order", "arguments": "".join(ARGUMENTS)}}]}}]},
    "/responses": RESPONSE,
    "/v1/messages": {**MESSAGE, "stop_reason": "max_tokens", "usage": {**MESSAGE_USAGE, "output_tokens": 9},
                     "content": [{"type": "text", "text": "On it."},
                                 {**USE, "input": json.loads("".join(ARGUMENTS))}]},
}  # fmt: skip
STREAMED = {
    "/chat/completions": [
        chunk({"role": "assistant", "content": "On "}),
        chunk({"content": "it."}),
        chunk({"tool_calls": [{**CHAT_CALL, "function": {"name": "order", "arguments": ARGUMENTS[0]}}]}),
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": ARGUMENTS[1]}}]}),
        chunk({}, "length"),
        {**chunk({}), "choices": [], "usage": CHAT_USAGE},
    ],
    "/responses": [
        {"type": "response.created", "response": {**RESPONSE, "output": [], "usage": None}},
        {"type": "response.output_text.delta", "delta": "On it."},
        {"type": "response.incomplete", "response": RESPONSE},
    ],
    "/v1/messages": [
        {"type": "message_start",
         "message": {**MESSAGE, "content": [], "usage": {**MESSAGE_USAGE, "output_tokens": 1}}},
        *block(0, {"type": "text", "text": ""}, *({"type": "text_delta", "text": t} for t in ("On ", "it."))),
        *block(1, {**USE, "input": {}},
               *({"type": "input_json_delta", "partial_json": piece} for piece in ARGUMENTS)),
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 9}},
        {"type": "message_stop"},
    ],
}  # fmt: skip


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        streamed = json.loads(self.rfile.read(int(self.headers["content-length"]))).get("stream")
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        events = (f"event: {e.get('type', '')}\ndata: {json.dumps(e)}\n\n" for e in STREAMED[self.path])
        self.wfile.write(("".join(events) if streamed else json.dumps(WHOLE[self.path])).encode())

    def log_message(self, *arguments):
        pass


def langchain(stream):
    details = {"input_token_details": {"cache_read": 8}, "output_token_details": {"reasoning": 3}}
    chunks = [
        AIMessageChunk(
            "On ", id="r1",
            tool_call_chunks=[{"index": 0, "id": "t1", "name": "order", "args": ARGUMENTS[0]}],
            usage_metadata={"input_tokens": 20, "output_tokens": 1, "total_tokens": 21, **details},
        ),
        AIMessageChunk(
            "it.", id="r1", tool_call_chunks=[{"index": 0, "args": ARGUMENTS[1]}],
            usage_metadata={"input_tokens": 0, "output_tokens": 8, "total_tokens": 8},
            response_metadata={"model_name": "tiny", "finish_reason": "length"},
        ),
    ]  # fmt: skip
    return chunks if stream else reduce(add, chunks)


@pytest.fixture(scope="module")
def clients():
    import anthropic
    import openai

    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "k"}
        with openai.OpenAI(**options) as one, anthropic.Anthropic(**options) as other:
            yield {
                "chat": lambda stream: one.chat.completions.create(stream=stream, **ASK),
                "responses": lambda stream: one.responses.create(stream=stream, model="any", input="Ship?"),
                "anthropic": lambda stream: other.messages.create(stream=stream, max_tokens=9, **ASK),
                "langchain": langchain,
            }
        server.shutdown()


@recorded
def relay(items):
    yield from items


echo = recorded("echo")(lambda value: value)
WAYS = {
    "whole": lambda ask: echo(ask(False)),
    "streamed": lambda ask: list(relay(relay(ask(True)))),
    "chunks in a list": lambda ask: echo(list(ask(True))),
    "as dictionaries": lambda ask: list(relay(each.model_dump() for each in ask(True))),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("provider", ["chat", "responses", "anthropic", "langchain"])
def test_every_provider_gives_the_same_span(log, clients, provider, way):
    WAYS[way](clients[provider])
    (chat,) = log.spans("chat tiny", capture_content=True)
    usage = {
        name.removeprefix("gen_ai.usage."): n for name, n in chat.attributes.items() if ".usage." in name
    }
    own = {"cache_creation.input_tokens": 2} if provider == "anthropic" else {"reasoning.output_tokens": 3}
    assert usage == {"input_tokens": 20, "output_tokens": 9, "cache_read.input_tokens": 8, **own}
    assert chat.attributes["gen_ai.response.finish_reasons"] == ("length",)
    assert json.loads(chat.attributes["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "On it."}, CALL],
            "finish_reason": "length",
        }
    ]


def test_a_stream_that_is_dropped_keeps_what_had_come(log, clients):
    with clients["anthropic"](True) as events:
        stream = relay(events)
        for _ in range(3):
            next(stream)
        stream.close()
    (body,) = log.bodies("cognitive")
    assert (body["text"], body["prompt_tokens"], "finish_reasons" in body) == ("On ", 20, False)


@pytest.mark.parametrize("provider", ["/chat/completions", "/responses", "/v1/messages"])
def test_streams_one_after_another_are_told_apart_even_under_one_id(log, provider):
    second = json.loads(json.dumps(STREAMED[provider]).replace(": 9", ": 10"))
    list(relay(STREAMED[provider] + second))
    assert log.tokens() == [(20, 9), (20, 10)]


def reply(response_id, given=10, text="Done."):
    usage = {"prompt_tokens": given, "completion_tokens": 1}
    return {"id": response_id, "model": "tiny", "choices": [{"message": {"content": text}}], "usage": usage}


@pytest.mark.parametrize("named", [True, False], ids=["with ids", "without"])
def test_replies_in_a_list_or_yielded_all_count_and_none_counts_twice(log, named):
    names = (f"r{number}" if named else None for number in range(1000))
    ask = recorded("ask")(lambda given: reply(next(names), given))
    recorded("three")(lambda: [reply(next(names)) for _ in range(3)])()
    list(relay(reply(next(names)) for _ in range(2)))
    recorded("pair")(lambda: (reply(next(names)), "and its cost"))()
    cheapest = recorded("cheapest")(lambda: min(map(ask, range(60, 90)), key=str))()
    echo(cheapest), echo([cheapest])
    assert log.tokens() == [(10, 1)] * 6 + [(given, 1) for given in range(60, 90)]


def test_a_reply_out_of_a_cache_was_not_paid_for_again(log):
    cache = {name: reply(name) for name in "ab"}
    for name in "aaba":
        recorded("look_up")(lambda name: copy.deepcopy(cache[name]))(name)
    assert len(log.tokens()) == 2


def test_a_server_that_gives_every_reply_one_id_loses_none(log):
    for given, text in [(1, "a"), (2, "a"), (2, "b")]:
        echo(reply("same", given, text))
    assert len(log.tokens()) == 3


def test_a_growing_conversation_counts_each_reply_once(log):
    @recorded
    def turn(history):
        usage = {"input_tokens": 5, "output_tokens": 1, "total_tokens": 6}
        return [*history, HumanMessage("More?"), AIMessage("Yes.", usage_metadata=usage)]

    turn(turn(turn([AIMessage("An example, which no model wrote.")])))
    assert log.tokens() == [(5, 1)] * 3


def test_a_langchain_reply_whose_chunks_have_two_ids_is_one_reply(log):
    def stream(name):
        first = AIMessageChunk("", id=f"resp-{name}", response_metadata={"model_name": "tiny"})
        return [first, *(each.model_copy(update={"id": f"lc-{name}"}) for each in langchain(stream=True))]

    list(relay(stream("a") + stream("b")))
    assert log.tokens() == [(20, 9)] * 2
