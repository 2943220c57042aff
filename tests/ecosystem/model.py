"""A scripted model on loopback that speaks for OpenAI, Anthropic and Gemini, and counts what it serves.

Offered a tool, it calls it twice, one turn after another, and then answers. It asks about Oslo, unless the
request mentions Atlantis. The model `broken` always fails.
"""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = "<plan>Look it up.</plan>It is sunny."
THOUGHT = "The user wants the weather."
CACHED = 7
TOOL_ROUNDS = 2
# The tools by which smolagents and DSPy take an answer.
ANSWERING_TOOLS = {"final_answer", "submit"}
# Begins a program that imports a client, whose many objects each collection of garbage would visit.
RARE_GC = "import gc; gc.set_threshold(50_000)"


class Turn:
    """One reply. Its counts differ from those of every other."""

    def __init__(self, number, request):
        self.id, self.model = f"reply_{number}", request.get("model")
        self.given, self.made = 100 + 13 * number, 10 + number
        said = json.dumps([request.get(name) for name in ("messages", "input", "contents")])
        tools = [each.get("functionDeclarations", [each])[0] for each in request.get("tools") or ()]
        offered = [each.get("function", each)["name"] for each in tools]
        calls = len(set(re.findall(r"call_\d+", said))) + said.count('"functionResponse"')
        calls -= "transfer_to_" in said  # A hand-off is no round.
        wanted = [name for name in offered if (name in ANSWERING_TOOLS) == (calls >= TOOL_ROUNDS)]
        self.tool = wanted[0] if wanted else None
        city = "Atlantis" if "Atlantis" in said else "Oslo"
        self.arguments = {"answer": ANSWER} if self.tool in ANSWERING_TOOLS else {"city": city}
        self.call_id = f"call_{number}"


def chat(turn, request):
    function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
    calls = [{"index": 0, "id": turn.call_id, "type": "function", "function": function}]
    message = {"role": "assistant", **({"tool_calls": calls} if turn.tool else {"content": ANSWER})}
    head = {"id": turn.id, "created": 1, "model": turn.model}
    end = {"index": 0, "finish_reason": "tool_calls" if turn.tool else "stop"}
    usage = {
        "prompt_tokens": turn.given,
        "completion_tokens": turn.made,
        "total_tokens": turn.given + turn.made,
    }
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    if not request.get("stream"):
        return {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
    chunks = [{"choices": [{"index": 0, "delta": message}]}, {"choices": [{**end, "delta": {}}]}]
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]


def responses(turn, request):
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    item = {"type": "message", "role": "assistant", "content": [text]}
    if turn.tool:
        item = {"type": "function_call", "call_id": turn.call_id, "name": turn.tool}
        item["arguments"] = json.dumps(turn.arguments)
    item |= {"id": f"item_{turn.id}", "status": "completed"}
    usage = {"input_tokens": turn.given, "output_tokens": turn.made, "total_tokens": turn.given + turn.made}
    usage["input_tokens_details"] = {"cached_tokens": CACHED, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    head = {"id": turn.id, "object": "response", "created_at": 1, "model": turn.model}
    head |= {"parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
    whole = {**head, "status": "completed", "output": [item], "usage": usage}
    if not request.get("stream"):
        return whole
    events = [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def messages(turn, request):
    blocks = [({"type": "thinking", "thinking": THOUGHT, "signature": "s"}, {"thinking": ""})]
    deltas = [{"type": "thinking_delta", "thinking": THOUGHT}]
    if turn.tool:
        blocks.append(
            (
                {"type": "tool_use", "id": turn.call_id, "name": turn.tool, "input": turn.arguments},
                {"input": {}},
            )
        )
        deltas.append({"type": "input_json_delta", "partial_json": json.dumps(turn.arguments)})
    else:
        blocks.append(({"type": "text", "text": ANSWER}, {"text": ""}))
        deltas.append({"type": "text_delta", "text": ANSWER})
    usage = {
        "input_tokens": turn.given - CACHED,
        "cache_read_input_tokens": CACHED,
        "output_tokens": turn.made,
    }
    head = {"id": turn.id, "type": "message", "role": "assistant", "model": turn.model}
    end = {"stop_reason": "tool_use" if turn.tool else "end_turn"}
    if not request.get("stream"):
        return {**head, **end, "content": [block for block, _ in blocks], "usage": usage}
    events = [
        {"type": "message_start", "message": {**head, "content": [], "usage": usage | {"output_tokens": 1}}}
    ]
    for index, ((block, empty), delta) in enumerate(zip(blocks, deltas, strict=True)):
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    last = {"type": "message_delta", "delta": end, "usage": {"output_tokens": turn.made}}
    return [*events, last, {"type": "message_stop"}]


def embeddings(turn, request):
    turn.made = 0
    usage = {"prompt_tokens": turn.given, "total_tokens": turn.given}
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    return {"object": "list", "model": turn.model, "data": data, "usage": usage}


def gemini(turn, request):
    part = {"functionCall": {"name": turn.tool, "args": turn.arguments}} if turn.tool else {"text": ANSWER}
    usage = {"promptTokenCount": turn.given, "candidatesTokenCount": turn.made}
    reply = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return {"responseId": turn.id, "candidates": [reply], "usageMetadata": usage}


_PROTOCOLS = {"completions": chat, "responses": responses, "messages": messages, "embeddings": embeddings}
_PROTOCOLS["generateContent"] = gemini


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if request.get("model") == "broken":
            self._answer(400, "application/json", json.dumps({"error": {"message": "no such model"}}))
            return
        if (protocol := re.search(r"(\w*)(\?|$)", self.path)[1]) == "ingest":  # The Agents SDK's upload.
            self._answer(200, "application/json", "{}")
            return
        with self.server.lock:
            self.server.headers |= set(self.headers)
            self.server.turns.append(turn := Turn(len(self.server.turns), request))
        answer = _PROTOCOLS[protocol](turn, request)
        if isinstance(answer, dict):
            self._answer(200, "application/json", json.dumps(answer))
            return
        named = [(f"event: {each['type']}\n" if "type" in each else "", json.dumps(each)) for each in answer]
        self._answer(200, "text/event-stream", "".join(f"{name}data: {data}\n\n" for name, data in named))

    def _answer(self, status, kind, text):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.turns, self.headers, self.lock = [], set(), threading.Lock()

    def served(self):
        return sorted((turn.given, turn.made) for turn in self.turns)


@contextmanager
def scripted_model():
    with Model() as model:
        threading.Thread(target=model.serve_forever, args=(0.01,), daemon=True).start()
        yield model
        model.shutdown()


def model_calls(*traces):
    spans = (span for trace in traces for span in trace.spans)
    return [span for span in spans if span.attributes.get("gen_ai.operation.name") in ("chat", "embeddings")]


def counted(*traces):
    """The tokens of each model call, to compare with `Model.served`."""
    names = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
    return sorted(tuple(span.attributes.get(name, 0) for name in names) for span in model_calls(*traces))
