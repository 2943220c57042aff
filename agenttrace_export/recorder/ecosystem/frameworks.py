"""Switching on the published instrumentations of model clients and agent frameworks."""

import sys
from importlib import import_module
from typing import Any

from opentelemetry import metrics, trace

from agenttrace_export.recorder import internals
from agenttrace_export.recorder.ecosystem.processor import SpanProcessor
from agenttrace_export.recorder.faults import warn
from agenttrace_export.recorder.journal.journal import Journal
from agenttrace_export.recorder.outside import providers
from agenttrace_export.recorder.outside.providers import GlobalProvider, listen, private_provider, switch_on
from agenttrace_export.recorder.outside.watched import journals, on_import


class _FrameworkListener(SpanProcessor):
    """Takes the spans of one instrumentation, for as long as `init` asks for it."""

    def __init__(self, name: str, scope: str) -> None:
        self._name = name
        self._scope = scope

    def _journal_for(self, scope: str) -> Journal | None:
        return journals.get(self._name) if scope == self._scope else None


def watch_client(name: str, instrumentor: Any) -> None:
    """These patches can lie on top of each other, so we apply our own copy, whatever the application does."""
    providers.pass_on_log(instrumentor, instrumentor.is_instrumented_by_opentelemetry)
    own = internals.second_instrumentor(instrumentor) or instrumentor
    own.instrument(tracer_provider=private_provider(_FrameworkListener(name, type(own).__module__)))
    if name == "anthropic":
        internals.let_anthropic_streams_take_next()


def watch_framework(name: str, instrumentor: Any) -> None:
    # By default the instrumentation of the Agents SDK would push out its other trace processors.
    options = {"exclusive_processor": False} if name == "openai_agents" else {}
    switch_on(name, instrumentor, _FrameworkListener(name, type(instrumentor).__module__), **options)
    if name == "openai_agents":
        internals.keep_agents_sdk_processor(instrumentor)
    elif name == "langchain":
        internals.run_langchain_callbacks_inline()


def watch_pydantic_ai() -> None:
    """It makes GenAI spans itself when told to, but does not say whether the application has told it."""
    name, theirs = "pydantic_ai", trace.get_tracer_provider()
    listener = _FrameworkListener(name, "pydantic-ai")
    if name in sys.modules and name not in on_import and not isinstance(theirs, trace.ProxyTracerProvider):
        warn("pydantic_ai is recorded only if you call Agent.instrument_all(), or call init earlier")
        listen(name, theirs, listener)
        return
    agent = import_module(name).Agent
    settings = import_module(f"{name}.models.instrumented").InstrumentationSettings
    instrument_all = agent.instrument_all
    ours = settings(tracer_provider=private_provider(listener), meter_provider=metrics.NoOpMeterProvider())
    instrument_all(ours)

    def hand_over(instrument: Any = True) -> None:
        """The application's own call takes the place of ours, so we listen where it sends the spans."""
        if instrument is True:
            instrument = settings(tracer_provider=GlobalProvider(name, listener))
        elif instrument:
            listen(name, trace.get_tracer_provider(), listener)
        instrument_all(instrument)

    agent.instrument_all = staticmethod(hand_over)
