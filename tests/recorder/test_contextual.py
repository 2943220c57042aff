import asyncio
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib import metadata
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import httpx
import httpx2
import pytest
import requests
from sqlalchemy import create_engine, text
from sqlalchemy.exc import OperationalError

from agenttrace_export import FatalError, instrument_agent
from agenttrace_export.testing import Receiver
from tests.recorder.servers import web_server
from tests.support import REACT_SPANS, closed_port, free_port, require, send, serving


class Doer:
    def do(self, work):
        return work()


def recorded(log, work, **options):
    instrument_agent(Doer()).do(work)
    (trace,) = log.traces(**options)
    assert {span.parent_span_id for span in trace.spans[2:]} <= {trace.spans[1].span_id}
    return trace.spans[2:]


def get_async(url):
    async def get():
        async with httpx.AsyncClient() as client:
            return await client.get(url)

    return asyncio.run(get())


def get_by_aiohttp(url):
    import aiohttp

    async def get():
        async with aiohttp.ClientSession() as session, session.get(url) as response:
            return httpx.Response(response.status, content=await response.read())

    return asyncio.run(get())


def get_by_urllib(url):
    try:
        with urlopen(url.replace("ada:hunter2@", "")) as response:
            return httpx.Response(200, content=response.read())
    except HTTPError as error:
        error.close()


@pytest.mark.parametrize(
    ("library", "get"),
    [("requests", requests.get), ("httpx", httpx.get), ("httpx", get_async), ("httpx2", httpx2.get),
     ("aiohttp", get_by_aiohttp), ("urllib", get_by_urllib)],
)  # fmt: skip
def test_http(log, library, get):
    log.restart(auto_instrument=[library])
    with web_server() as url, closed_port() as port:

        def work():
            assert get(f"{url.replace('//', '//ada:hunter2@')}/stock?sku=A1").json() == {"traceparent": None}
            get(f"{url}/missing")
            with pytest.raises((OSError, httpx.ConnectError, httpx2.ConnectError)):
                get(f"http://127.0.0.1:{port}")

        found, missing, refused = recorded(log, work)
    assert (found.name, found.kind, found.failed, found.duration_ns > 0) == ("GET", "CLIENT", False, True)
    assert (found.attributes["url.full"], found.attributes["http.response.status_code"]) == (
        f"{url}/stock",
        200,
    )
    assert missing.attributes["error.type"] == "404"
    assert re.search("Connect|URLError", refused.attributes["error.type"])
    assert "hunter2" not in log.path.read_text()


def test_sql_on_an_engine_made_before_init(log, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    log.restart(auto_instrument="sqlalchemy")

    def work():
        with engine.connect() as connection:
            assert connection.execute(text("select :n"), {"n": 41}).scalar() == 41
        with engine.execution_options(a=1).connect() as connection, pytest.raises(OperationalError):
            connection.execute(text("DELETE FROM nowhere"))

    select, delete = recorded(log, work, capture_content=True)
    engine.dispose()
    assert (select.name, select.attributes["db.system.name"]) == (f"SELECT {tmp_path}/shop.db", "sqlite")
    assert (select.attributes["db.query.text"], delete.status_message) == (
        "select ?",
        "no such table: nowhere",
    )


def test_redis(log, tmp_path):
    import redis

    server, port = require(shutil.which("redis-server"), "redis-server"), free_port()
    with serving([server, "--bind", "127.0.0.1", "--port", port, "--save", ""], port, cwd=tmp_path):
        client = redis.Redis("127.0.0.1", port)
        client.ping()
        log.restart(auto_instrument=["redis"])
        spans = recorded(log, lambda: (client.set("price", "hunter2"), client.get("price")))
    assert [span.name for span in spans] == [f"SET 127.0.0.1:{port}", f"GET 127.0.0.1:{port}"]
    assert spans[0].attributes["db.system.name"] == "redis"
    assert "hunter2" not in json.dumps(log.bodies("contextual"))


def test_files_are_recorded_only_when_asked_for_and_never_our_own(log, tmp_path):
    note = tmp_path / "note.txt"

    log.restart(auto_instrument=["files"])
    instrument_agent(Doer()).do(lambda: (note.write_text("a"), __import__("wave"), note.read_text()))
    log.restart()
    note.read_text()
    assert log.outlines() == [["action do", ".filesystem write", ".filesystem read"]]
    assert {body["target"] for body in log.bodies("contextual")} == {str(note)}


def test_what_an_agent_does_to_files_is_recorded_and_what_an_import_does_is_not(log, tmp_path, monkeypatch):
    (tmp_path / "tree" / "branch").mkdir(parents=True)
    (tmp_path / "tree" / "branch" / "leaf").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    log.restart(auto_instrument=["files"])

    def work():
        (tmp_path / "draft.py").write_text("")
        os.replace("draft.py", "written_by_an_agent.py")
        __import__("written_by_an_agent")
        (tmp_path / "written_by_an_agent.py").read_text()
        os.remove(b"written_by_an_agent.py")
        shutil.rmtree("tree")

    spans = recorded(log, work)
    assert [(span.name, os.path.relpath(span.attributes["file.path"])) for span in spans] == [
        ("filesystem write", "draft.py"),
        ("filesystem rename", "draft.py"),
        ("filesystem read", "written_by_an_agent.py"),
        ("filesystem remove", "written_by_an_agent.py"),
        ("filesystem remove", "tree"),
    ]
    assert spans[1].attributes["agenttrace.destination"] == str(tmp_path / "written_by_an_agent.py")


def test_each_subprocess_is_recorded_once_and_its_arguments_are_content(log):
    log.restart(auto_instrument=["subprocess"])

    async def start_async():
        await (await asyncio.create_subprocess_exec("true", "marker")).wait()

    def work():
        subprocess.run(["true", "a marker", "--password", "hunter2"], check=True)
        subprocess.run([shutil.which("true"), "marker"], close_fds=False)  # This goes through posix_spawn.
        subprocess.run("true marker", shell=True)
        os.system("true marker")
        os.waitpid(os.posix_spawnp("true", ["true", "marker"], {"PATH": os.environ["PATH"]}), 0)
        asyncio.run(start_async())

    spans = recorded(log, work)
    assert [span.name.split()[1] for span in spans] == ["true", "true", "sh", "sh", "true", "true"]
    assert "marker" not in repr(spans)
    first = log.traces(capture_content=True)[0].spans[2]
    assert first.attributes["process.command_line"] == "true 'a marker' --password [REDACTED]"


def test_sqlite_statements_are_recorded_once_without_their_parameters(log, tmp_path):
    class Shop(sqlite3.Connection):
        def execute(self, *arguments):
            return self.cursor().execute(*arguments)

    class Named(sqlite3.Cursor):
        pass

    log.restart(auto_instrument=["sqlite3"])

    def work():
        with (
            closing(sqlite3.connect(tmp_path / "a.db")) as db,
            closing(sqlite3.connect("", factory=Shop)) as copy,
        ):
            db.executescript("CREATE TABLE t (a); INSERT INTO t VALUES ('marker')")
            db.cursor().executemany("insert into t values (?)", [["hunter2"]])
            db.commit()
            db.backup(copy)
            assert isinstance(copy, Shop) and isinstance(cursor := copy.cursor(Named), Named)
            assert cursor.execute("SELECT count(*) FROM t").fetchall() == [(2,)]
            assert copy.execute("SELECT 1").fetchall() == [(1,)]
            with pytest.raises(sqlite3.OperationalError):
                db.execute("DELETE FROM nowhere")

    spans = recorded(log, work)
    verbs = [span.attributes["db.operation.name"] for span in spans]
    assert verbs == ["CREATE", "INSERT", "SELECT", "SELECT", "DELETE"]
    assert (spans[1].name, spans[-1].status_message) == (f"INSERT {tmp_path}/a.db", "no such table: nowhere")
    assert "marker" not in repr(spans) and "hunter2" not in log.path.read_text()


def test_a_statement_of_sqlalchemy_on_sqlite_is_recorded_once(log):
    log.restart(auto_instrument=["sqlite3", "sqlalchemy"])
    engine = create_engine("sqlite://")

    def work():
        with engine.connect() as connection:
            connection.execute(text("select 1"))

    assert [span.attributes["db.operation.name"] for span in recorded(log, work)] == ["SELECT"]
    engine.dispose()


def test_urllib_still_uploads_from_an_iterator(log):
    log.restart(auto_instrument=["urllib"])
    with web_server() as url:
        request = Request(f"{url}/responses", iter([b"{", b"}"]), {"content-length": "2"})
        (span,) = recorded(log, lambda: urlopen(request).close())
    assert (span.name, span.attributes["http.response.status_code"]) == ("POST", 200)


def test_a_client_that_is_installed_and_not_covered_is_named(log, caplog):
    log.restart(auto_instrument=["sqlite3"])
    assert not caplog.text
    log.restart(auto_instrument=["httpx", "requests"])
    assert "are not recorded: httpx2, aiohttp" in caplog.text


def test_an_instrumentation_that_is_too_old_for_httpx2_is_refused_by_name(log, monkeypatch):
    entries = metadata.entry_points(group="opentelemetry_instrumentor")
    monkeypatch.setattr(metadata, "entry_points", lambda group: [e for e in entries if e.name != "httpx2"])
    with pytest.raises(
        FatalError, match="httpx2 needs a later release of opentelemetry-instrumentation-httpx"
    ):
        log.restart(auto_instrument=["httpx2"])


def test_our_own_export_is_not_recorded(log, tmp_path):
    log.restart(auto_instrument=["files", "subprocess", "sqlite3", "urllib", "requests"])
    with Receiver("http/protobuf") as receiver:
        assert recorded(log, lambda: send(receiver, state=tmp_path / "ledger")) == []
    assert len(receiver.spans) == REACT_SPANS


def test_an_unknown_source_is_refused_and_changes_nothing(log):
    with pytest.raises(ValueError, match="requests, httpx"):
        log.restart(auto_instrument=["gopher"])
    instrument_agent(Doer()).do(int)
    assert log.outlines() == [["action do"]]


BESIDE = """
import json, sys, requests
from opentelemetry import trace
from opentelemetry.instrumentation.requests import RequestsInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from agenttrace_export import init, instrument_agent

path, url, order = sys.argv[1:]
provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
if order == "before":
    RequestsInstrumentor().instrument()
init(path, auto_instrument=["requests"])
if order == "after":
    RequestsInstrumentor().instrument()
assert trace.get_tracer_provider() is provider

class Agent:
    def run(self):
        with trace.get_tracer("app").start_as_current_span("inner"):
            return requests.get(url).json()["traceparent"]

with trace.get_tracer("app").start_as_current_span("outer"):
    sent_parent = instrument_agent(Agent()).run()
names = {f"{span.context.span_id:016x}": span.name for span in exporter.get_finished_spans()}
parents = {s.name: s.parent and names[f"{s.parent.span_id:016x}"] for s in exporter.get_finished_spans()}
print(json.dumps([parents, sent_parent and names[sent_parent.split("-")[2]]]))
"""


@pytest.mark.parametrize(
    ("order", "theirs"),
    [
        ("never", [{"outer": None, "inner": "outer"}, None]),
        ("before", [{"outer": None, "inner": "outer", "GET": "inner"}, "GET"]),
        ("after", [{"outer": None, "inner": "outer", "GET": "inner"}, "GET"]),
    ],
)
def test_an_application_keeps_its_own_tracing(log, order, theirs):
    with web_server() as url:
        done = subprocess.run([sys.executable, "-c", BESIDE, log.path, url, order], capture_output=True)
    assert json.loads(done.stdout) == theirs
    assert all(b"HTTP clients" in line for line in done.stderr.splitlines())
    assert log.outlines() == [["action run", ".GET"]]


def test_what_feeds_a_statement_is_recorded_too(log):
    log.restart(auto_instrument=["sqlite3"])
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE sizes (size)")
        rows = ((instrument_agent(Doer()).do(int),) for _ in range(2))
        instrument_agent(Doer()).do(lambda: database.executemany("INSERT INTO sizes VALUES (?)", rows))
    assert [name.split()[0] for name in log.outlines()[-1]] == ["action", ".INSERT", ".action", ".action"]


def test_a_program_that_is_sought_on_the_path_is_one_event(log):
    seek = "import os, sys, agenttrace_export as a; a.init(sys.argv[1], auto_instrument=['subprocess'])"
    subprocess.run([sys.executable, "-c", f"{seek}; os.execlp('true', 'true')", log.path], check=True)
    assert [os.path.basename(body["target"]) for body in log.bodies("contextual")] == ["true"]
