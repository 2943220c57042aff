import pytest

from tests.ecosystem.model import scripted_model
from tests.recorder.conftest import cheap_clients, log

__all__ = ["cheap_clients", "log", "model"]


@pytest.fixture
def model(monkeypatch):
    """Every client made during the test, in this process or a child, talks to it."""
    with scripted_model() as model:
        for maker in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{maker}_BASE_URL", model.url)
        yield model
