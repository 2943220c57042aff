"""`agenttrace-export run`"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from typing import Any

import click

from agenttrace_export.cli.options import GroupedCommand, switch, value, values
from agenttrace_export.model.errors import reason
from agenttrace_export.model.text import printable, valid_text
from agenttrace_export.state.database import is_ledger

# `python -c` puts the working directory first on the path, where the program's modules would hide ours.
_START = (
    "__import__('sys').path[:1] != [''] or __import__('sys').path.pop(0);"
    "__import__('importlib').import_module('agenttrace_export.recorder.program.recording').main()"
)


@click.command(
    "run",
    cls=GroupedCommand,
    short_help="Record a Python program, with no change to its code.",
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False},
)
@value("--log", "FILE", "The log to append to.", required=True)
@value("--name", "NAME", "The agent's name. Default: that of the script or module.", type=valid_text)
@switch("--split", "Make each top-level agent call or conversation a run, and not the whole program.")
@switch("--files", "Also record each file that is opened, removed or renamed.")
@values("--skip", "NAME", "Leave this instrumentation off.")
@value(
    "--max-content-length",
    "N",
    "Characters kept of each message, tool result and traceback. Default: 65536.",
    type=click.IntRange(min=1),
)
@switch("--quiet", "Do not say what is being recorded, nor what was.")
@click.argument("program", metavar="-- COMMAND|SCRIPT|-m MODULE [ARGS]...", nargs=-1, type=click.UNPROCESSED)
def command(log: str, files: bool, skip: tuple[str, ...], program: tuple[str, ...], **settings: Any) -> None:
    """Run a Python program, and record its model calls, tools and side effects, in child processes too.

    It uses the instrumentations that are installed beside this command, and says which. The exit code,
    signals and standard streams are the program's own.

    \b
    Examples:
      agenttrace-export run --log traces/agent.jsonl -- agent.py --city Oslo
      agenttrace-export run --log traces/agent.jsonl --split -- pytest -n 4
    """
    from agenttrace_export.recorder import instrumentations
    from agenttrace_export.recorder.logger import log_path
    from agenttrace_export.recorder.program.recording import PREFIX_VARIABLE

    options, program = _python_command(program)
    try:
        skipped = {*map(instrumentations.known_name, skip), *(() if files else ("files",))}
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--skip") from None
    names, path = instrumentations.installed(without=skipped), os.path.abspath(log_path(log))
    _check_log(path, log, program[0])
    if not settings["quiet"]:
        first = f"recording {', '.join(names) or 'only the program itself'} to {log}"
        for line in (first, *instrumentations.not_recorded({*names, *skipped})):
            click.echo(printable(f"agenttrace-export: {line}"), err=True)
    settings |= {"log": path, "given_log": log, "names": names}
    os.environ.pop(PREFIX_VARIABLE, None)  # Under another `run`, this one takes over.
    # A fresh interpreter takes over this process, so nothing stands between the program and its caller.
    python = [sys.executable, *options, "-c", _START, json.dumps(settings), *program]
    if os.name == "nt":
        sys.exit(subprocess.call(python))
    os.execv(sys.executable, python)


def _python_command(words: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The interpreter's options, and what follows them: a script, or -m or -c with its value."""
    options: tuple[str, ...] = ()
    if words and re.fullmatch(r"python[\d.]*(\.exe)?", os.path.basename(words[0])):
        if os.path.dirname(words[0]) or words[0] not in ("python", "python3"):
            _check_environment(words[0], shutil.which(words[0]) or words[0])
        words = words[1:]
        while words and re.fullmatch(r"-[bBdOPqsuv]+|-[WX].*", words[0]):
            taken = 2 if words[0] in ("-W", "-X") else 1
            options, words = options + words[:taken], words[taken:]
    if words in ((), ("-m",), ("-c",)):
        raise click.UsageError("name a command, a script, or -m and a module, after --")
    if words[0] in ("-m", "-c") or os.path.isfile(words[0]):
        return options, words
    # A command wins over a directory of its name, as in a shell.
    if not (found := shutil.which(words[0], path=sysconfig.get_path("scripts")) or shutil.which(words[0])):
        if os.path.exists(words[0]):
            return options, words
        what = "option" if words[0].startswith("-") else "script or command"
        raise click.UsageError(printable(f"no such {what}: {words[0]}"))
    with open(found, "rb") as script:
        # pip names the interpreter in the first line, or in the second if its path is long.
        named = re.match(rb"#!(?:/bin/sh\n'''exec' )?[ \"']?(.*python[\d.]*)", script.read(1000))
    if not (named or os.name == "nt"):
        problem = f"{words[0]} is not a Python program; put `run` inside that command"
        raise click.UsageError(printable(problem))
    if named and b"/env " not in named[1]:
        _check_environment(words[0], os.fsdecode(named[1]))
    return options, (found, *words[1:])


def _check_environment(command: str, python: str) -> None:
    if os.path.realpath(os.path.dirname(python)) != os.path.realpath(os.path.dirname(sys.executable)):
        problem = f"{command} belongs to another Python environment; `run` must be installed in that one"
        raise click.UsageError(printable(problem))


def _check_log(path: str, given: str, script: str) -> None:
    """The recorder would only warn of a log that it cannot write, and the run would be spent for nothing."""
    from agenttrace_export.recorder.log.file import open_log

    try:
        if os.path.exists(path) and os.path.exists(script) and os.path.samefile(path, script):
            raise click.BadParameter("the log is the script itself", param_hint="--log")
        if is_ledger(path):
            raise click.BadParameter("the log is a --state ledger", param_hint="--log")
        os.close(open_log(path))
    except OSError as error:
        problem = f"cannot write {given}: {reason(error)}"
        raise click.BadParameter(printable(problem), param_hint="--log") from None
