import pytest

from tests.browser import chromium
from tests.commands import run_here


@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*arguments):
        assert run_here("report", "--output", tmp_path / "report.html", *arguments).returncode == 0
        return tmp_path / "report.html"

    return write
