"""Tool loops as people write them, with no word of the recorder. `python loops.py NAME...` runs some.

Each protocol's loop is a generator that yields a request and is sent the reply, so that one loop serves the
plain, streamed and async ways of asking.
"""

import asyncio
import atexit
import gc
import inspect
import sys
from contextlib import suppress

QUESTION = {"role": "user", "content": "What is the weather in Oslo?"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


def chat_loop():
    messages, tools = (
        [QUESTION],
        [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
    )
    while calls := (yield {"messages": messages, "tools": tools}).tool_calls:
        messages.append({"role": "assistant", "tool_calls": [call.model_dump() for call in calls]})
        messages.append({"role": "tool", "tool_call_id": calls[0].id, "content": "sunny"})


def responses_loop():
    items, tools = [QUESTION], [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    while (item := (yield {"input": items, "tools": tools}).output[0]).type == "function_call":
        items += [item, {"type": "function_call_output", "call_id": item.call_id, "output": "sunny"}]


def anthropic_loop():
    messages, tools = [QUESTION], [{"name": "weather", "input_schema": SCHEMA}]
    while (block := (yield {"max_tokens": 99, "messages": messages, "tools": tools})).type == "tool_use":
        result = {"type": "tool_result", "tool_use_id": block.id, "content": "sunny"}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]


def openai_plain(client, request):
    return client.chat.completions.create(**request).choices[0].message


def openai_streamed(client, request):
    first, *_ = client.chat.completions.create(**request, **STREAM)
    return first.choices[0].delta


async def openai_async(client, request):
    return (await client.chat.completions.create(**request)).choices[0].message


async def openai_async_streamed(client, request):
    first, *_ = [chunk async for chunk in await client.chat.completions.create(**request, **STREAM)]
    return first.choices[0].delta


def responses_plain(client, request):
    return client.responses.create(**request)


def responses_streamed(client, request):
    return list(client.responses.create(**request, stream=True))[-1].response


def anthropic_plain(client, request):
    return client.messages.create(**request).content[-1]


def anthropic_streamed(client, request):
    events = client.messages.create(**request, stream=True)
    return [event.content_block for event in events if event.type == "content_block_start"][-1]


def anthropic_stream_helper(client, request):
    with client.messages.stream(**request) as stream:
        return stream.get_final_message().content[-1]


async def anthropic_async(client, request):
    return (await client.messages.create(**request)).content[-1]


async def anthropic_async_streamed(client, request):
    async with client.messages.stream(**request) as stream:
        return (await stream.get_final_message()).content[-1]


_PROTOCOLS = {
    "openai": ("openai", "OpenAI", chat_loop),
    "responses": ("openai", "OpenAI", responses_loop),
    "anthropic": ("anthropic", "Anthropic", anthropic_loop),
}
WAYS = {
    name: ask for name, ask in globals().items() if name.startswith(tuple(_PROTOCOLS)) and "loop" not in name
}


def converse(way, model="sunny-1", wrap=lambda ask: ask):
    package, name, loop = _PROTOCOLS[way.partition("_")[0]]
    is_async, ask, steps = inspect.iscoroutinefunction(WAYS[way]), wrap(WAYS[way]), loop()
    client = getattr(__import__(package), "Async" * is_async + name)(api_key="none", max_retries=0)

    async def converse_async():
        reply = None
        async with client:
            with suppress(StopIteration):
                while True:
                    reply = await ask(client, {"model": model, **steps.send(reply)})

    if is_async:
        asyncio.run(converse_async())
        return
    reply = None
    with client, suppress(StopIteration):
        while True:
            reply = ask(client, {"model": model, **steps.send(reply)})


if __name__ == "__main__":
    # Each collection of garbage would visit the clients' many objects.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for each in sys.argv[1:]:
        converse(each)
