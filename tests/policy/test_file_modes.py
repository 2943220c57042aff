"""A file that we write is no more readable than its input."""

import os
import stat
from contextlib import closing

import pytest

from agenttrace_export.files.output import OutputFile
from tests.commands import run_here
from tests.support import execution, run, write_log


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def written(path, **options):
    with closing(OutputFile(str(path), **options)) as output:
        while_writing = stat.S_IMODE(os.fstat(output.file.fileno()).st_mode)
        output.commit(b"{}\n")
    mode = stat.S_IMODE(path.stat().st_mode)
    assert not while_writing & ~mode
    return mode


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize(
    ("modes", "expected"),
    [([0o644], 0o644), ([0o444], 0o644), ([0o644, 0o640], 0o640), ([0o644, 0o600], 0o600), ([], 0o600)],
)
def test_a_new_file_is_as_private_as_its_most_private_input(tmp_path, modes, expected, append):
    inputs = [tmp_path / f"{mode}.log" for mode in modes]
    for path, mode in zip(inputs, modes, strict=True):
        path.touch(mode)
    assert written(tmp_path / "out", inputs=list(map(str, inputs)), append=append) == expected


def test_what_comes_from_a_url_or_a_pipe_is_private(tmp_path):
    os.mkfifo(tmp_path / "pipe", 0o644)
    assert written(tmp_path / "a", inputs=["s3://bucket/a.log"]) == 0o600
    assert written(tmp_path / "b", inputs=[str(tmp_path / "pipe")]) == 0o600


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_a_file_that_exists_keeps_its_mode(tmp_path, mode, append):
    (tmp_path / "in").touch(0o640)
    (tmp_path / "out").touch(mode)
    assert written(tmp_path / "out", inputs=[str(tmp_path / "in")], append=append) == mode


@pytest.mark.parametrize("command", ["export", "report", "rows"])
@pytest.mark.parametrize(("mode", "runner"), [(0o600, run), (0o644, run_here)])
def test_every_command_follows_the_logs_that_it_finds_in_a_directory(tmp_path, command, mode, runner):
    write_log(tmp_path / "events-1.log", execution("a", 0, 1)).chmod(mode)
    assert runner(command, tmp_path, "--output", tmp_path / "out.jsonl").returncode == 0
    assert stat.S_IMODE((tmp_path / "out.jsonl").stat().st_mode) == mode
