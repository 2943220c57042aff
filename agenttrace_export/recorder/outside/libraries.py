"""Contextual events from the spans of OpenTelemetry's instrumentation packages."""

from functools import cache
from typing import Any
from weakref import WeakSet

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from agenttrace_export.model import attributes as attr
from agenttrace_export.recorder import internals
from agenttrace_export.recorder.faults import warn
from agenttrace_export.recorder.log.schema import Body
from agenttrace_export.recorder.outside.providers import failure_of, listen, private_provider, switch_on
from agenttrace_export.recorder.outside.watched import journals, report, statement

# These two share a package, whose spans do not say which of them made the request.
_HTTPX = ("httpx", "httpx2")


def watch_library(name: str, instrumentor: Any) -> None:
    names = _HTTPX if name in _HTTPX else (name,)
    switch_on(name, instrumentor, _listener(type(instrumentor).__module__, names))


def watch_sqlalchemy(name: str, instrumentor: Any) -> None:
    """The package patches `create_engine`, which misses every engine made, or name imported, before it."""
    from sqlalchemy import event
    from sqlalchemy.engine import Connection, Engine

    scope = type(instrumentor).__module__
    listener = _listener(scope, (name,))
    tracer = private_provider(listener).get_tracer(scope)
    engines: WeakSet[Engine] = WeakSet()

    def adopt(connection: Connection) -> None:
        try:
            if instrumentor.is_instrumented_by_opentelemetry:
                listen(name, trace.get_tracer_provider(), listener)
            elif (engine := connection.engine) not in engines:
                engines.add(engine)
                internals.trace_sqlalchemy_engine(tracer, engine)
        except Exception as error:
            warn("a SQLAlchemy engine is not recorded", error)

    event.listen(Engine, "engine_connect", adopt)


class _LibraryListener(SpanProcessor):
    def __init__(self, scope: str, names: tuple[str, ...]) -> None:
        self._scope = scope
        self._names = names

    def on_end(self, span: ReadableSpan) -> None:
        scope, name = span.instrumentation_scope, next(filter(journals.__contains__, self._names), None)
        if name and scope and scope.name.startswith(self._scope) and (body := _what(span)):
            error_type, error, _ = failure_of(span)
            # An HTTP status says for itself whether it is a failure.
            if error_type or (error and not body.get("status_code")):
                body |= {"error_type": error_type, "error": error}
            report(name, body | {"duration_ms": max((span.end_time or 0) - (span.start_time or 0), 0) / 1e6})

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """The SDK stops flushing an application's processors at the first that does not say it is done."""
        return True


_listener = cache(_LibraryListener)


def _what(span: ReadableSpan) -> Body | None:
    def first(*names: str) -> Any:
        """The packages write the conventions' older names, or the stable ones if told to."""
        return next(filter(None, map((span.attributes or {}).get, names)), None)

    if url := first(attr.URL, "http.url"):
        verb, status = first(attr.HTTP_METHOD, "http.method"), first(attr.HTTP_STATUS, "http.status_code")
        return {"operation": "http", "target": url, "verb": verb, "status_code": status}
    if not (query := first(attr.DB_QUERY, "db.statement")):
        return None
    body = statement(first(attr.DB_SYSTEM, "db.system"), query)
    if body["system"] != "redis":
        return {"operation": "sql", "target": first(attr.DB_NAMESPACE, "db.name"), **body}
    server = first(attr.SERVER_ADDRESS, "net.peer.name"), first(attr.SERVER_PORT, "net.peer.port")
    return {"operation": "cache", "target": ":".join(map(str, filter(None, server))), **body}
