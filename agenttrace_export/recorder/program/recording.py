"""Recording a program, and its child processes, as `agenttrace-export run` asks."""

import atexit
import json
import os
import pkgutil
import shlex
import sys
from contextlib import suppress
from importlib.machinery import PathFinder, SourceFileLoader, SourcelessFileLoader
from pathlib import PurePath
from types import TracebackType
from typing import Any

import msgspec

from agenttrace_export.model.text import count, printable
from agenttrace_export.recorder import internals, setup
from agenttrace_export.recorder.calls.carrying import join_thread_pools
from agenttrace_export.recorder.instrumentations import watch_on_import
from agenttrace_export.recorder.journal.context import RunInProgress, RunningCall, set_program_call
from agenttrace_export.recorder.journal.journal import Journal
from agenttrace_export.recorder.logger import ALogger, journal_of, set_default

SETTINGS_VARIABLE = "AGENTTRACE_RUN"
PREFIX_VARIABLE = "AGENTTRACE_RUN_PREFIX"
"""Names the Python environment whose processes are recorded. on_path/sitecustomize.py reads it."""


def main() -> None:
    """Takes the settings of `run`, as JSON, and the program's command line from `sys.argv`."""
    settings, program = json.loads(sys.argv[1]), sys.argv[2:]
    script = PurePath(os.path.abspath(program[0])).stem
    name = program[1] if program[0] == "-m" else "python" if program[0] == "-c" else script
    settings["name"] = settings["name"] or name
    if not settings["quiet"]:
        atexit.register(_say_what_was_recorded, settings, os.path.getsize(settings["log"]), os.getpid())
    journal, ended_by = _start(settings), None
    # The arguments are joined, so that masking can tell a secret by the flag before it.
    if not settings["split"] and (call := journal.begin(None, name, None, {"command": shlex.join(program)})):
        set_program_call(call)
        settings["call"] = call.run.run_id, call.span_id
        # This runs once the program's threads and its own exit handlers are done.
        atexit.register(lambda: journal.end(call, None, ended_by))
    paths = os.path.join(os.path.dirname(__file__), "on_path"), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ.update({SETTINGS_VARIABLE: json.dumps(settings), PREFIX_VARIABLE: sys.prefix})
    try:
        _execute(program)
    except BaseException as error:
        ended_by = error
        if not isinstance(error, SystemExit):
            _hide_our_frames()
        raise


def record_child() -> None:
    settings = json.loads(os.environ[SETTINGS_VARIABLE])
    journal = _start(settings)
    if "call" in settings:
        run_id, span_id = settings["call"]
        run = RunInProgress(run_id, over=True)
        set_program_call(RunningCall(journal, run, span_id, (), settings["name"], os.getpid(), None))
    _forget_modules_hidden_by(os.path.dirname(os.path.realpath(sys.argv[0])))


def _start(settings: dict[str, Any]) -> Journal:
    set_default(logger := ALogger(settings["log"], max_content_length=settings["max_content_length"]))
    journal = journal_of(logger)
    journal.program_name, setup.run_log = settings["name"], settings["log"]
    join_thread_pools()
    watch_on_import(settings["names"], journal)
    return journal


def _say_what_was_recorded(settings: dict[str, Any], start: int, process: int) -> None:
    """This reads what the log has gained, since child processes write to it too."""
    if process != os.getpid():
        return
    runs = failed = model_calls = tool_calls = 0
    with suppress(OSError, ValueError), open(settings["log"], "rb") as log:
        log.seek(start)
        for line in log:
            with suppress(msgspec.DecodeError, KeyError, TypeError):
                body, is_top = (event := msgspec.json.decode(line))["body"], not event["parent_span_id"]
                runs += is_top and body.get("status") == "start"
                failed += is_top and "error" in body and "method" in body
                model_calls += event["surface"] == "cognitive" and bool(body.get("model") or "method" in body)
                tool_calls += "tool_name" in body
        said = count(runs, "run") + f" ({failed:,} failed)" * bool(failed)
        said += f", {count(model_calls, 'model call')} and {count(tool_calls, 'tool call')}"
        command = f"agenttrace-export show --capture-content {shlex.quote(settings['given_log'])}"
        advice = f"to see them: {command}" if runs else "a run needs a model call or a recorded function"
        os.write(2, f"agenttrace-export: recorded {said}; {printable(advice)}\n".encode())


def _hide_our_frames() -> None:
    """The interpreter reports the error and chooses the exit code, and we only shorten the traceback."""
    report, here = sys.excepthook, os.path.dirname(__file__)

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        shown = traceback and traceback.tb_next
        while shown and shown.tb_frame.f_code.co_filename.startswith(here):
            shown = shown.tb_next
        report(kind, error.with_traceback(shown), shown)

    sys.excepthook = hook


def _execute(program: list[str]) -> None:
    """Run what would follow `python` and its options, with the same `sys.argv`, `sys.path` and `__main__`."""
    main, path = vars(sys.modules["__main__"]), os.path.join(os.getcwd(), program[0])
    sys.orig_argv[sys.orig_argv.index("-c") :] = program
    sys.argv[:] = [program[0], *program[2:]] if program[0] in ("-c", "-m") else program
    if program[0] == "-c":
        _put_first_on_path("")
        exec(compile(program[1], "<string>", "exec", dont_inherit=True), main)
    elif program[0] == "-m":
        _put_first_on_path(os.getcwd())
        internals.run_as_main(program[1], True)
    elif pkgutil.get_importer(path):  # A directory, or a zip file.
        sys.path.insert(0, path)
        _forget_modules_hidden_by(path)
        internals.run_as_main("__main__", False)
    else:
        _put_first_on_path(os.path.dirname(os.path.realpath(path)))
        loader = (SourcelessFileLoader if path.endswith(".pyc") else SourceFileLoader)("__main__", path)
        main.update(__file__=path, __loader__=loader, __cached__=None)
        if isinstance(loader, SourceFileLoader):  # Its `get_code` would write to `__pycache__`.
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), main)
        else:
            exec(loader.get_code("__main__") or "", main)


def _put_first_on_path(directory: str) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, directory)
        _forget_modules_hidden_by(directory)


def _forget_modules_hidden_by(directory: str) -> None:
    """The program may have a `queue.py` of its own, and must get it, though we have imported Python's."""
    loaded = list(sys.modules)
    # No program can hide what Python loads as it starts, which ends with one of these two.
    started = max((loaded.index(name) for name in ("site", "sitecustomize") if name in loaded), default=0)
    for name in loaded[started + 1 :]:
        package = name.partition(".")[0]
        theirs = PathFinder.find_spec(package, [directory])
        if theirs and theirs.origin and package not in (*sys.builtin_module_names, "agenttrace_export"):
            del sys.modules[name]
