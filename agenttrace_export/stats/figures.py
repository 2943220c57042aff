"""What each run adds to a follower's metrics. Workers import this, so it stays apart from the server."""

from bisect import bisect_left

from agenttrace_export.model.runs import Figures
from agenttrace_export.model.times import SECOND
from agenttrace_export.model.trace import Trace
from agenttrace_export.stats.facts import nearest_agents, never_ended

BUCKET_SECONDS = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0)


def measure(trace: Trace) -> Figures:
    """What a run adds to each sum, as `stats` counts it. A sum is named by a kind, an agent and a detail."""
    figures: Figures = [] if trace.fragment else [(("runs", trace.agent, trace.outcome), 1)]
    if figures and not never_ended(trace):
        seconds = trace.root.duration_ns / SECOND
        figures.append((("bucket", trace.agent, bisect_left(BUCKET_SECONDS, seconds)), 1))
        figures.append((("seconds", trace.agent, None), seconds))
    callers = nearest_agents(trace)
    for span in trace.model_calls:
        if usage := span.usage:
            agent, model = callers.get(span.span_id, trace.agent), span.model
            figures.append((("input", agent, model), usage.input or 0))
            figures.append((("output", agent, model), usage.output or 0))
    return figures
