"""Made-up runs, as records and as traces, and the numbers of `stats --json`."""

import json

from agenttrace_export import Span, Trace
from agenttrace_export.model.trace import Origin
from tests.commands import run_here
from tests.support import EPOCH_NS, event, execution, step


def stats(*arguments):
    return json.loads(run_here("stats", "--json", *arguments).stdout)


def logged_run(
    name, *, start=0, took=100, tokens=(1000, 100), model="m", tool_took=10, ending="finished", **fields
):
    """One action that calls a model and a tool, and then finishes, fails, or is never heard of again."""
    fields["run"] = name
    usage = {"promptTokens": tokens[0], "completionTokens": tokens[1]} if tokens else {}
    chat = {"kind": "llm", "parent": "act", "entityMetadata": {"model": model}, **fields}
    records = [
        step("started", "act", start, **fields),
        step("started", "ask", start, **chat),
        step("finished", "ask", start + 5, payload=usage, **chat),
        *execution("find", start + 5, start + 5 + tool_took, kind="tool", parent="act", **fields),
    ]
    if ending != "started":
        records.append(step(ending, "act", start + took, **fields))
    if ending == "finished":
        records.append(event("output", "act", start + took, {"output": "done"}) | {"inputRunId": name})
    return records


def span(name, attributes=None, *, parent="root", start=0, end=1, **fields):
    """Times are milliseconds, and the name is the id too."""
    times = (EPOCH_NS + round(time * 10**6) for time in (start, end))
    return Span(
        "t", name, None if name == "root" else parent, name, "INTERNAL", *times, attributes or {}, **fields
    )


def chat(name, model, given=1000, made=100, more=None, **fields):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    attributes |= {"gen_ai.usage.input_tokens": given, "gen_ai.usage.output_tokens": made, **(more or {})}
    return span(name, {key: value for key, value in attributes.items() if value is not None}, **fields)


def trace(*spans, name="t", agent="a", key=None, outcome="completed", **fields):
    spans = list(spans) if spans and spans[0].span_id == "root" else [span("root", end=100), *spans]
    for each in spans:
        each.trace_id = name
    return Trace(name, name, Origin("test", "test"), agent, key, spans, outcome, **fields)
