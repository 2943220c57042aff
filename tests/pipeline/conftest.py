import pytest

from agenttrace_export.read.pieces import PIECE_BYTES
from tests.support import write_copies


@pytest.fixture(scope="session")
def big_log(tmp_path_factory):
    """960 runs: enough to be divided among workers. Tests only read it."""
    log = write_copies(tmp_path_factory.mktemp("big") / "events-1.log", 120)
    assert log.stat().st_size > PIECE_BYTES
    return log
