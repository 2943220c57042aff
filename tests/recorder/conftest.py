import gc
import json

import pytest

from agenttrace_export import init, read_traces
from agenttrace_export.recorder import faults, logger
from agenttrace_export.recorder.outside import watched


class Log:
    """The file of a recorder that `init` has started."""

    def __init__(self, path):
        self.path = path
        self.restart()

    def restart(self, **options):
        self.logger = init(self.path, **options)
        return self.logger

    def events(self, surface=None):
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        return [event for event in map(json.loads, lines) if surface in (None, event["surface"])]

    def bodies(self, surface="operational"):
        return [event["body"] for event in self.events(surface)]

    def warnings(self):
        return [body["message"] for body in self.bodies() if body["status"] == "warning"]

    def traces(self, **options):
        return sorted(read_traces(self.path, **options), key=lambda trace: trace.root.start_ns)

    def spans(self, prefix="", **options):
        """The spans whose names begin so, earliest first."""
        spans = [span for trace in self.traces(**options) for span in trace.spans]
        return [span for span in spans if span.name.startswith(prefix)]

    def tokens(self):
        """The input and the output tokens of each model call."""
        names = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
        return [tuple(map(span.attributes.get, names)) for span in self.spans("chat")]

    def outlines(self):
        """Each trace below its root, as names with a dot for each level."""
        return [
            ["." * (depth - 1) + span.name for depth, span in trace.walk() if depth]
            for trace in self.traces()
        ]


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "_warned", {})
    log = Log(tmp_path / "traces" / "agent.jsonl")
    yield log
    log.logger.close()
    logger.set_default(None)
    watched.journals.clear()


@pytest.fixture(autouse=True, scope="module")
def cheap_clients(tmp_path_factory):
    """Each HTTP client would load every certificate that this machine trusts, and these tests need none.

    The tests import large libraries as they need them, which later collections of garbage need not visit.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SSL_CERT_FILE", raising=False)
        patch.setenv("SSL_CERT_DIR", str(tmp_path_factory.mktemp("no-certificates")))
        yield
    gc.collect()
    gc.freeze()
