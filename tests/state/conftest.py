import hashlib
from functools import cache

import pytest

from agenttrace_export.api.following import follower
from tests.support import send


@pytest.fixture
def tick(receiver, tmp_path):
    return lambda paths, **options: send(receiver, paths, state=tmp_path / "state", **options)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs" / "events-1.log"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(follower, "POLL_SECONDS", 0.02)


@pytest.fixture(autouse=True)
def each_slow_hash_once(monkeypatch):
    """Every export with a state hashes its credentials, which costs as much as the rest of a small pass."""
    monkeypatch.setattr(hashlib, "scrypt", cache(hashlib.scrypt))
