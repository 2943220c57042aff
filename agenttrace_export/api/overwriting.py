"""The check that no file that a command writes is a file that it, or a later command, needs."""

import os
import stat
from collections.abc import Iterable, Mapping

from agenttrace_export.files.output import STDOUT
from agenttrace_export.read.sources import STDIN, Source
from agenttrace_export.read.storage import local_path
from agenttrace_export.state.database import is_ledger


def refuse_overwriting(
    sources: Iterable[Source],
    *,
    output: str | None = None,
    state: str | None = None,
    also_read: Mapping[str, str | None] | None = None,
) -> None:
    """Raises `ValueError`. `also_read` maps other flags to the files that they name."""
    if not (output or state):
        return
    needed = {_identity(_input_path(source)): "one of the inputs" for source in sources}
    needed |= {_identity(path): f"also {flag}" for flag, path in (also_read or {}).items() if path}
    if state:
        if role := needed.get(_identity(state)):
            raise ValueError(f"--state {state} is {role}")
        needed[_identity(state)] = "also --state"
        needed[_identity(f"{os.path.realpath(state)}-journal")] = "the journal of --state"
    if output:
        if role := needed.get(_identity(1 if output == STDOUT else output)):
            raise ValueError(f"--output {output} is {role}")
        if output != STDOUT and is_ledger(output):
            raise ValueError(f"--output {output} is a --state ledger; remove it first if you mean that")


def _input_path(source: Source) -> str | int:
    return 0 if source.location == STDIN else local_path(source.location) or source.location


def _identity(path: str | int) -> object:
    """The same for every name of a file, whether it exists yet or not. A pipe or a device equals nothing."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path) if isinstance(path, str) else object()
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else object()
