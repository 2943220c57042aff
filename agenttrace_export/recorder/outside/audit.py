"""Files and subprocesses, through audit hooks, which see each attempt but not its outcome."""

import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

from agenttrace_export.recorder.faults import warn
from agenttrace_export.recorder.log.schema import Body
from agenttrace_export.recorder.outside.watched import caller, is_converting, is_on, report

_INSTALLED = tuple(
    os.path.join(root, folder, "")
    for root in (sys.prefix, sys.base_prefix)
    for folder in ("lib", "lib64", "Lib")
)
# Imports and tracebacks use files; the agent does not. `rmtree` is recorded as a whole, and not step by step.
_NOT_THE_AGENT = (
    *("importlib.", "_frozen_importlib", "zipimport.", "linecache.", "tokenize.open"),
    "agenttrace_export.recorder.program.",
    *("shutil.rmtree", "shutil._rmtree"),
)
# Python starts programs such as `uname` to learn about the machine.
_LOOKING_AROUND = ("platform.", "ctypes.util.", "uuid.")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_NO_DESCRIPTOR = (-1, None)


def watch_files() -> None:
    _watch("files", {"open", "os.remove", "os.rmdir", "os.rename", "shutil.rmtree"}, _file_use)


def watch_subprocesses() -> None:
    _watch("subprocess", {"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"}, _process_start)


def _watch(name: str, events: set[str], describe: Callable[..., Body | None]) -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events and is_on(name):
            try:
                if (body := describe(event, *arguments)) and not is_converting():
                    report(name, body)
            except Exception as error:
                warn(f"an event of {name} could not be recorded", error)

    sys.addaudithook(hook)


def _path(path: Any, directory: int | None = None) -> str:
    """A name within an open directory stays as it is, because we are not told which directory that is."""
    name = os.fsdecode(path)
    return os.path.abspath(name) if directory in _NO_DESCRIPTOR else name


def _file_use(event: str, path: Any, *more: Any) -> Body | None:
    if isinstance(path, int):
        return None
    if event == "open":
        _, flags = more
        use = {"verb": "write" if flags & _WRITING else "read", "target": _path(path)}
    elif event == "os.rename":
        new, directory, new_directory = more
        use = {"verb": "rename", "target": _path(path, directory), "destination": _path(new, new_directory)}
    else:
        use = {"verb": "remove", "target": _path(path, *more)}
    reads_a_package = use["verb"] == "read" and use["target"].startswith(_INSTALLED)
    if reads_a_package or (event != "shutil.rmtree" and caller().startswith(_NOT_THE_AGENT)):
        return None
    return {"operation": "filesystem", **use}


def _process_start(event: str, program: Any, arguments: Any = None, *more: object) -> Body | None:
    if event == "os.system":
        program, arguments = "cmd.exe" if os.name == "nt" else "/bin/sh", program
    # `os.execvp` tries each directory of the path in turn, and `subprocess` has had an event of its own.
    is_a_try = event == "os.exec" and caller() == "os._execvpe" and not os.path.exists(program)
    is_reported = event == "os.posix_spawn" and caller().startswith("subprocess.")
    if is_a_try or is_reported or caller("subprocess").startswith(_LOOKING_AROUND):
        return None
    # Windows gives the command line as one text, and may give no program apart from it.
    is_list = isinstance(arguments, list | tuple)
    line = shlex.join(map(os.fsdecode, arguments)) if is_list else os.fsdecode(arguments)
    target = os.fsdecode(program) if program else None
    return {"operation": "process", "verb": "run", "target": target, "query_summary": line}
