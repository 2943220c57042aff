"""`agenttrace-export run`, held against `python` itself."""

import py_compile
import signal
import subprocess
import sys
import venv
import zipapp

import pytest
from click.testing import CliRunner

from agenttrace_export import read_traces
from agenttrace_export.cli.run import command as run_command
from tests.ecosystem import loops
from tests.ecosystem.model import RARE_GC, counted
from tests.support import COMMAND, ROOT, run, start

LOOK_AROUND = """
import atexit, os, pickle, sys

class Own:
    pass

print(sys.argv, sys.orig_argv[1:], sys.path, sorted(globals()))
print(sorted(each for each in os.environ.items() if not each[0].startswith(("PYTHONPATH", "AGENTTRACE_RUN"))))
print(__name__, __file__, __package__, __doc__, __spec__ and __spec__.name, sys.stdout.errors)
atexit.register(lambda: print(len(pickle.dumps(Own()))))
sys.stdout.buffer.write(sys.stdin.buffer.read())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").mkdir()
    return tmp_path


def as_python_does(*program):
    commands = [sys.executable], [COMMAND, "run", "--quiet", "--log", "log.jsonl", "--"]
    theirs, ours = (
        subprocess.run([*each, *program], input=b"in\xff\n", capture_output=True, timeout=120)
        for each in commands
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)
    return ours


def outcomes():
    return [trace.root.attributes["agenttrace.run.outcome"] for trace in read_traces("log.jsonl")]


@pytest.mark.parametrize(
    "program", ["app/__main__.py", "link.py", "app", "app.pyz", "compiled.pyc", "-m app", "-m link"]
)
def test_a_program_sees_what_python_would_give_it(folder, program):
    (folder / "app" / "__main__.py").write_text(LOOK_AROUND)
    (folder / "link.py").symlink_to("app/__main__.py")
    zipapp.create_archive("app")
    py_compile.compile("app/__main__.py", "compiled.pyc")
    assert as_python_does(*program.split(), "--log", "a b", "--", "--help").returncode == 0
    assert outcomes() == ["completed"]


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("raise SystemExit(0)", "completed"),
        ("raise SystemExit(3)", "failed"),
        ("raise SystemExit('no luck')", "failed"),
        ("def f():\n    1 / 0\nf()", "failed"),
        ("def f(:", "failed"),
        ("raise KeyboardInterrupt", "failed"),
        ("import os; os._exit(5)", "unfinished"),
    ],
)
def test_a_program_ends_as_it_would_under_python(folder, code, outcome):
    (folder / "agent.py").write_text(code)
    as_python_does("agent.py")
    assert outcomes() == [outcome]


def test_the_traceback_of_a_module_is_pythons_own_and_a_secret_of_two_words_is_masked_whole(folder):
    (folder / "agent.py").write_text("1 / 0")
    as_python_does("-m", "agent", "--password", "two words9")
    assert "words9" not in (folder / "log.jsonl").read_text()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_program(folder, number):
    handler = "signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))"
    (folder / "agent.py").write_text(
        f"import signal, sys, time; {handler}; print(flush=True); time.sleep(60)"
    )
    with start("run", "--log", "log.jsonl", "agent.py") as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == {signal.SIGTERM: -signal.SIGTERM, signal.SIGUSR1: 7}[number]


@pytest.mark.parametrize(("flags", "runs"), [([], 1), (["--split"], 2)])
def test_every_model_call_of_an_unchanged_program_is_recorded(model, flags, runs):
    done = run(
        "run", "--log", "log.jsonl", *flags, "--", loops.__file__, "openai_streamed", "anthropic_async"
    )
    traces = list(read_traces("log.jsonl"))
    assert (done.returncode, done.stdout, len(traces), counted(*traces)) == (0, "", runs, model.served())
    assert done.stderr.startswith("agenttrace-export: recording openai, anthropic, langchain, ")
    assert [span.name for trace in traces for span in trace.spans].count("POST") == len(model.served()) == 6


def test_a_stream_that_is_still_open_at_exit_is_a_call_with_no_tokens(folder, model):
    (folder / "agent.py").write_text(
        f"{RARE_GC}\nimport openai\nstream = openai.OpenAI(api_key='none').chat.completions.create"
        "(model='sunny-1', messages=[{}], stream=True)"
    )
    assert run("run", "--quiet", "--log", "log.jsonl", "agent.py").stderr == ""
    assert (counted(*read_traces("log.jsonl")), outcomes()) == ([(0, 0)], ["completed"])


WORKER = """
import sqlite3, sys, threading
import agents
from agenttrace_export import recorded

def work():
    threading.main_thread().join()
    with recorded("late"):
        sqlite3.connect(":memory:").execute("SELECT 1")
        open("note.txt", "w").close()

assert not {"openai", "httpx", "sqlalchemy"} & set(sys.modules)
threading.Thread(target=work).start()
"""


@pytest.mark.parametrize(
    ("flags", "inside"),
    [([], ["SELECT :memory:"]), (["--files", "--skip", "sqlite3"], ["filesystem write"])],
)
def test_threads_join_the_run_and_no_library_is_imported_for_nothing(folder, flags, inside):
    (folder / "app" / "worker.py").write_text(WORKER)
    (folder / "app" / "agents.py").touch()
    (folder / "msgspec.py").write_text(
        "raise SystemExit('the working directory hid a module of the recorder')"
    )
    done = run("run", "--quiet", "--log", "logs/", "--name", "shop", *flags, "app/worker.py")
    assert (done.returncode, done.stderr) == (0, "")
    (trace,) = read_traces("logs")
    assert [span.name for span in trace.spans] == [
        "invoke_agent shop",
        "action worker",
        "action late",
        *inside,
    ]


def test_reading_the_script_and_printing_its_traceback_are_not_the_programs_work(folder):
    (folder / "agent.py").write_text("1 / 0")
    subprocess.run([COMMAND, "run", "--log", "log.jsonl", "--files", "agent.py"], capture_output=True)
    assert [span.name for span in next(read_traces("log.jsonl")).spans[1:]] == ["action agent"]


def test_a_program_may_import_an_instrumentation_before_its_library(folder, model):
    (folder / "agent.py").write_text(
        "from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor\n"
        "HTTPXClientInstrumentor().instrument()\n"
        f"import httpx; httpx.post('{model.url}', json={{'model': 'broken'}})"
    )
    assert run("run", "--quiet", "--log", "log.jsonl", "agent.py").stderr == ""
    assert [span.name for span in next(read_traces("log.jsonl")).spans[2:]] == ["POST"]


def test_a_program_that_calls_init_has_its_own_way_and_keeps_the_instrumentations(folder):
    (folder / "agent.py").write_text(
        "import os; from agenttrace_export import init, recorded\n"
        "init('own.jsonl')\nwith recorded('work'): os.system('true')"
    )
    assert run("run", "--log", "log.jsonl", "agent.py").returncode == 0
    assert [span.name for span in next(read_traces("own.jsonl")).spans[1:]] == ["action work", "process sh"]
    assert outcomes() == ["completed", "completed"]


@pytest.mark.parametrize("own", ["'own.jsonl'", "'./log.jsonl'"])
def test_the_log_of_run_holds_each_run_of_a_program_that_calls_init_once(folder, own):
    (folder / "agent.py").write_text(
        f"from agenttrace_export import init, recorded\ninit({own})\n"
        "try:\n    with recorded('work'): 1 / 0\nexcept ArithmeticError: pass"
    )
    assert "recorded 2 runs (1 failed)" in run("run", "--log", "log.jsonl", "agent.py").stderr
    assert (
        sorted(outcomes()) == sorted(trace.outcome for trace in read_traces(".")) == ["completed", "failed"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--log log.jsonl", "name a command, a script"),
        ("--log log.jsonl -- nothing.py", "no such script or command: nothing.py"),
        ("--log log.jsonl --splat agent.py", "no such option: --splat"),
        ("--log log.jsonl -- ls", "ls is not a Python program"),
        ("--log log.jsonl --skip gopher agent.py", "use openai, anthropic"),
        ("--log agent.py agent.py", "the log is the script"),
        ("--log agent.py/log agent.py", "cannot write agent.py/log"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(folder, monkeypatch, arguments, message):
    monkeypatch.setattr("os.execv", lambda *_: pytest.fail("the program was started"))
    (folder / "agent.py").touch()
    done = CliRunner().invoke(run_command, arguments.split())
    assert (done.exit_code, done.stdout, message in done.stderr) == (2, "", True)


def test_a_missing_module_is_named():
    done = run("run", "--log", "log.jsonl", "-m", "no.such")
    assert (done.returncode, done.stdout, "No module named 'no'" in done.stderr) == (1, "", True)


@pytest.mark.parametrize("program", ["main.py", "-m main"])
def test_a_module_beside_the_program_wins_over_one_that_the_recorder_has_imported(folder, program):
    for name in ("queue", "json", "logging"):
        (folder / f"{name}.py").write_text(f"OWN = 'my {name}'")
    (folder / "main.py").write_text("import json, logging, queue; print(json.OWN, logging.OWN, queue.OWN)")
    assert as_python_does(*program.split()).stdout == b"my json my logging my queue\n"
    assert outcomes() == ["completed"]


def test_a_program_that_calls_init_and_then_crashes_has_failed(folder):
    (folder / "agent.py").write_text("from agenttrace_export import init\ninit('own.jsonl')\n1 / 0")
    assert as_python_does("agent.py").returncode == 1
    assert outcomes() == ["failed"]


def test_a_tool_loop_that_crashes_the_program_has_failed_and_run_says_so(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "docs" / "examples" / "recipes"))
    program = f"{RARE_GC}; from agent import answer; answer('Oslo?'); answer('Atlantis?')"
    command = [COMMAND, "run", "--log", "log.jsonl", "--split", "--", "python", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, sorted(outcomes())) == (1, ["completed", "failed"])
    assert done.stderr.splitlines()[-1] == (
        "agenttrace-export: recorded 2 runs (1 failed), 4 model calls and 3 tool calls; "
        "to see them: agenttrace-export show --capture-content log.jsonl"
    )


PARENT = """
import multiprocessing, subprocess, sys
from agenttrace_export import recorded

def work(name):
    with recorded(name):
        pass

if __name__ == "__main__":
    subprocess.run([sys.executable, "-c", "import parent; parent.work('command')"], check=True)
    for way in ("spawn", "fork"):
        (child := multiprocessing.get_context(way).Process(target=work, args=[way])).start()
        child.join()
"""


@pytest.mark.parametrize(("flags", "runs"), [([], 1), (["--split"], 3)])
def test_child_processes_are_recorded(folder, flags, runs):
    (folder / "parent.py").write_text(PARENT)
    done = run("run", "--quiet", "--log", "log.jsonl", "--skip", "subprocess", *flags, "parent.py")
    assert (done.returncode, done.stderr, outcomes()) == (0, "", ["completed"] * runs)
    names = {span.name for trace in read_traces("log.jsonl") for span in trace.spans}
    assert names >= {"action command", "action spawn", "action fork"}


@pytest.mark.parametrize("same_environment", [False, True])
def test_a_child_keeps_its_path_and_its_own_sitecustomize(folder, monkeypatch, same_environment):
    venv.create("other")
    python = sys.executable if same_environment else "other/bin/python"
    (folder / "app" / "sitecustomize.py").write_text("MINE = True")
    monkeypatch.setenv("PYTHONPATH", str(folder / "app"))
    child = "import sys, sitecustomize; print(sys.path, sitecustomize.MINE)"
    as_python_does("-c", f"import subprocess; subprocess.run([{python!r}, '-c', {child!r}], check=True)")


def test_a_console_script_is_found_by_name(folder, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    done = run("run", "--log", "log.jsonl", "--", "pytest", "--version")
    assert (done.returncode, next(read_traces("log.jsonl")).agent) == (0, "pytest")


def test_a_python_of_another_environment_is_refused(folder):
    venv.create("other")
    done = run("run", "--log", "log.jsonl", "--", "other/bin/python", "-c", "print('ran')")
    assert (done.returncode, done.stdout, "another Python environment" in done.stderr) == (2, "", True)
