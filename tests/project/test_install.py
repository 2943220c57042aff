import json
import os
import shutil
import subprocess
import sys

import pytest

from agenttrace_export.testing import Receiver
from tests.support import REACT, REACT_SPANS, ROOT, require, to


def call(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture
def checkout(tmp_path):
    """The files that a package is built from, as they are now, in a repository of their own."""
    git, source = require(shutil.which("git"), "git"), tmp_path / "source"
    no_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "agenttrace_export", source / "agenttrace_export", ignore=no_bytecode)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test", "--no-gpg-sign", "--no-verify"]):
        call(git, "-c", "user.name=test", "-c", "user.email=test@localhost", *command, cwd=source)
    return source


def test_an_install_works_away_from_the_checkout(checkout, tmp_path):
    """The wheel is built from the repository, as `pip install git+...` builds it."""
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{checkout.as_uri()}")
    shutil.rmtree(checkout)
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    (wheel,) = tmp_path.glob("*.whl")
    call(*pip, "--python", programs / "python", "install", "--no-compile", "-c", ROOT / "pins.txt", wheel)

    away = {"cwd": tmp_path, "env": {"PATH": os.defpath}}
    for protocol in ("http/protobuf", "grpc"):
        with Receiver(protocol) as receiver:
            printed = call(programs / "agenttrace-export", "export", "--json", *to(receiver), REACT, **away)
        assert json.loads(printed)["spans_exported"] == len(receiver.spans) == REACT_SPANS
    assert b"</html>" in call(
        programs / "python", "-m", "agenttrace_export", "report", "--output", "-", REACT, **away
    )
    assert list(tmp_path.glob("venv/lib/*/site-packages/agenttrace_export/py.typed"))
    for needs_an_extra, extra in (
        (["s3://logs"], "remote"),
        (["--scheduler", "tcp://127.0.0.1:1", "--spill-dir", tmp_path, REACT], "dask"),
    ):
        done = subprocess.run(
            [programs / "agenttrace-export", "stats", *needs_an_extra], capture_output=True, **away
        )
        assert (done.returncode, f"pip install '.[{extra}]'" in done.stderr.decode()) == (1, True)
