"""A made-up 0.3 job on a model of the runtime, which knows the run of every record."""

import hashlib
import json
from collections import deque
from dataclasses import dataclass
from functools import partial
from random import Random

from tests.support import at


def logged(kind, time, payload):
    """A record of 0.3. As in Python, the id is a hash of the content."""
    event_id = hashlib.md5(json.dumps([kind, payload]).encode()).hexdigest()
    event = {"eventType": kind, "id": event_id, "attributes": payload, "type": kind}
    return {"timestamp": at(time), "logLevel": "STANDARD", "eventType": kind, "event": event}


def given(time, value):
    return logged("_input_event", time, {"input": value})


def asks(time, text, model="clerk"):
    messages = [{"role": "system", "content": "Answer in 500 words."}, {"role": "user", "content": text}]
    return logged("_chat_request_event", time, {"model": model, "messages": messages})


def calls(time, call_id, name, model="clerk", **arguments):
    call = {"id": call_id, "function": {"name": name, "arguments": arguments}}
    return logged("_tool_request_event", time, {"model": model, "tool_calls": [call]})


def returns(time, request, result):
    responses = {call["id"]: result for call in request["event"]["attributes"]["tool_calls"]}
    return logged(
        "_tool_response_event", time, {"request_id": request["event"]["id"], "responses": responses}
    )


def replies(time, request, text, tokens=1):
    usage = {"model_name": "tiny-1", "promptTokens": tokens, "completionTokens": 1}
    response = {"role": "assistant", "content": text, "extra_args": usage}
    return logged("_chat_response_event", time, {"request_id": request["event"]["id"], "response": response})


def gives(time, value):
    return logged("_output_event", time, {"output": value})


@dataclass
class Simulated:
    records: list
    owners: list
    """For each record, the input of its run."""


def simulate(seed, *, runs=30, gap_ms=300, lost=0.0, vague=0.3, blocking=False, outputs=None):
    """Inputs repeat, actions stay silent or emit twice, and model calls go unanswered.

    A `vague` share of the tool calls holds nothing of its run. `blocking` calls hold the subtask up, as in
    Java before 21. `outputs` gives those of a reply, from a `Random` and its text.
    """
    random, time, texts, arrivals = Random(seed), 0, [], deque()
    for number in range(runs):
        time += random.expovariate(1 / gap_ms)
        fresh = f"{random.choice(['Where is', 'Please refund', 'I never got'])} crate K-{7000 + number}"
        texts.append(random.choice(texts) if texts and random.random() < 0.15 else fresh)
        arrivals.append((time, texts[-1], _story(random, number, texts[-1], vague, outputs or _echoes)))
    logged_by = [each for each in _run(random, arrivals, blocking) if random.random() >= lost]
    return Simulated([record for record, _ in logged_by], [text for _, text in logged_by])


def _run(random, arrivals, blocking):
    """Keys take turns, one task each. An input's text is its key, and waits until that key's run is over."""
    time, turns, waiting, busy = 0, deque(), [], set()
    while arrivals or turns or waiting:
        while arrivals and arrivals[0][0] <= time:
            waiting.append(arrivals.popleft())
        if free := next((each for each in waiting if each[1] not in busy), None):
            waiting.remove(free)
            busy.add(free[1])
            time += 0.1
            turns.append((time, *free[1:]))
            yield given(time, free[1]), free[1]
        elif all(ready > time for ready, _, _ in turns) and not (blocking and turns):
            time = min(each[0] for each in (*turns, *list(arrivals)[:1]))
            turns.rotate(random.randrange(len(turns) or 1))
        if not turns:
            continue
        ready, text, story = turns.popleft()
        if blocking or ready <= time:
            time = max(time, ready) + random.uniform(1, 20)
            if not (task := next(story, None)):
                busy.remove(text)
                continue
            for emit in task.emits:
                time += 0.2
                yield emit(time), text
            ready = time + task.call_ms
        turns.append((ready, text, story))


@dataclass
class _Task:
    emits: list
    """Functions from the time to a record."""
    call_ms: float = 0
    """How long the call takes that follows it."""


def _echoes(random, reply):
    return [{"answer": reply, "copy": copy} for copy in range(random.choice([0, 1, 1, 1, 1, 2]))]


def _story(random, number, text, vague, outputs):
    if random.random() < 0.15:
        return
    if random.random() < 0.3:
        yield _Task([partial(logged, "Sorted", payload={"text": text, "queue": "crates"})])
    ask = partial(asks, text=f"A customer writes: {text}")
    yield _Task([ask], random.uniform(100, 900))
    if random.random() < 0.1:
        return
    for turn in range(random.randint(0, 2)):
        name, arguments = "track", {"crate": text.split()[-1]}
        if random.random() < vague:
            name, arguments = "hours", {"day": random.choice(["Monday", "Friday"])}
        call = partial(calls, call_id=f"c{number}-{turn}", name=name, **arguments)
        yield _Task([call], random.uniform(10, 200))
        result = {"state": "on its way", "depot": random.randint(100, 103)}
        yield _Task([partial(returns, request=call(0), result=result)], random.uniform(100, 900))
    reply = f"Noted under {random.getrandbits(32):09d}."
    yield _Task([partial(replies, request=ask(0), text=reply, tokens=number + 1)])
    yield _Task([partial(gives, value=value) for value in outputs(random, reply)])
