"""The clients of urllib, aiohttp and MCP, through their own public methods and hooks.

OpenTelemetry's package for urllib makes an upload from a file raise `TypeError`. Its package for aiohttp is
tied to one exact release of all the others, and would hold them back.
"""

import functools
from importlib import import_module
from typing import Any

from agenttrace_export.recorder.calls.recorded import recorded
from agenttrace_export.recorder.journal.context import current_call
from agenttrace_export.recorder.journal.endings import reported_failure
from agenttrace_export.recorder.log.schema import Body
from agenttrace_export.recorder.outside.watched import TimedUse, is_on


def watch_urllib() -> None:
    """`do_open` makes one request. Redirects and error statuses are dealt with above it."""
    from urllib.request import AbstractHTTPHandler, Request

    do_open = AbstractHTTPHandler.do_open

    @functools.wraps(do_open)
    def recorded_open(self: AbstractHTTPHandler, http_class: Any, req: Request, **options: Any) -> Any:
        if not is_on("urllib"):
            return do_open(self, http_class, req, **options)
        with TimedUse("urllib", _request(req.get_method(), req.full_url)) as body:
            response = do_open(self, http_class, req, **options)
            body["status_code"] = response.status
        return response

    AbstractHTTPHandler.do_open = recorded_open  # type: ignore[method-assign]


def watch_aiohttp() -> None:
    aiohttp = import_module("aiohttp")

    async def on_start(session: object, request: Any, told: Any) -> None:
        request.timed = TimedUse("aiohttp", _request(told.method, str(told.url)))

    async def on_end(session: object, request: Any, told: Any) -> None:
        request.timed.body["status_code"] = told.response.status
        request.timed.end()

    async def on_exception(session: object, request: Any, told: Any) -> None:
        if isinstance(told.exception, aiohttp.ClientResponseError):
            request.timed.body["status_code"] = told.exception.status
        request.timed.end(told.exception)

    ours = aiohttp.TraceConfig()
    ours.on_request_start.append(on_start)
    ours.on_request_end.append(on_end)
    ours.on_request_exception.append(on_exception)
    ours.freeze()
    make_session = aiohttp.ClientSession.__init__

    @functools.wraps(make_session)
    def recorded_init(self: object, *args: Any, trace_configs: Any = None, **options: Any) -> None:
        make_session(self, *args, trace_configs=[*(trace_configs or ()), ours], **options)

    aiohttp.ClientSession.__init__ = recorded_init


def _request(verb: str, url: str) -> Body:
    return {"operation": "http", "target": url, "verb": verb}


def watch_mcp() -> None:
    """A server reports a tool's failure in its result, and frameworks do not pass that on to their spans."""
    session = import_module("mcp").ClientSession
    call_tool = session.call_tool

    @functools.wraps(call_tool)
    async def recorded_call(self: Any, name: str, arguments: Any = None, *more: Any, **options: Any) -> Any:
        around = current_call(name) if is_on("mcp") else None
        if around and not (around.is_span or around.is_tool):
            with recorded(name, tool=True, arguments=arguments) as call:
                call.result = await call_tool(self, name, arguments, *more, **options)
            return call.result
        result = await call_tool(self, name, arguments, *more, **options)
        if around:
            around.tool_failure = reported_failure(result)
        return result

    session.call_tool = recorded_call
