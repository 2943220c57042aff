"""A command in this process, for the cases that need not pay for starting the installed one."""

import os
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from io import StringIO
from subprocess import CompletedProcess
from tempfile import TemporaryFile
from unittest.mock import patch

import pytest


def run_here(name, *arguments, env=()):
    command, words = import_module(f"agenttrace_export.cli.{name}").command, list(map(str, arguments))
    # `--output -` writes to a file descriptor, which the output of click's own test runner lacks.
    with (
        redirect_stdout(TemporaryFile("w+", encoding="utf-8")) as stdout,
        stdout,
        redirect_stderr(StringIO()) as stderr,
        patch.dict(os.environ, env),
    ):
        with pytest.raises(SystemExit) as ended:
            command.main(words)
        stdout.seek(0)
        return CompletedProcess(words, ended.value.code, stdout.read(), stderr.getvalue())
