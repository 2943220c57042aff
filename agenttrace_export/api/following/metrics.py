"""`--metrics`: what a follower has seen and sent, for Prometheus to scrape, and whether its loop is alive."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from agenttrace_export.api.account import Account
from agenttrace_export.api.state import IncrementalExport
from agenttrace_export.model.content import mask_text
from agenttrace_export.model.diagnostics import Code
from agenttrace_export.model.errors import FatalError, import_extra, reason
from agenttrace_export.model.secrets import mask_secrets
from agenttrace_export.model.text import printable
from agenttrace_export.model.times import SECOND
from agenttrace_export.model.trace import OUTCOMES
from agenttrace_export.stats.figures import BUCKET_SECONDS

# Later agents, and later pairs of an agent and a model, are counted together under this name.
_OTHER = "(other)"
_MOST_AGENTS, _MOST_MODELS, _LONGEST_LABEL = 100, 500, 100
_TOKEN_TYPES = ("input", "output")


class Metrics:
    """Serves from the moment it is made until `close`."""

    def __init__(
        self, address: tuple[str, int], export: IncrementalExport, is_alive: Callable[[], bool]
    ) -> None:
        self._client = client = import_extra("prometheus_client", "metrics", "--metrics")
        self._export, self._is_alive = export, is_alive
        self._redact = export.plan.pass_options.spans.redact
        self._total = self._latest = Account(export.plan)
        self._failures = self._newest_record_ns = 0
        self._committed: Counter[Any] = Counter()
        self._shown: Counter[Any] = Counter()
        self._agents: set[str] = set()
        self._models: set[tuple[str, str]] = set()
        (registry := client.CollectorRegistry()).register(self)
        self._serve_metrics, (host, port) = client.make_wsgi_app(registry), address
        try:
            self._server, _ = client.start_wsgi_server(port, host, registry)
        except OSError as error:
            raise FatalError(f"--metrics cannot listen on {host}:{port}: {reason(error)}") from error
        self._server.set_app(self._serve)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def update(self, total: Account, latest: Account) -> None:
        """A failed pass is made again, so its runs are shown at once, but kept only when it commits."""
        sums = self._committed.copy()
        for name, amount in latest.figures.items():
            sums[self._bounded(*name)] += amount
        self._committed = sums if latest.committed else self._committed
        # This takes the larger of each pair, since a counter that fell would look like a restart.
        self._shown, self._total, self._latest = self._shown | sums, total, latest
        self._failures += latest.unsent > 0
        self._newest_record_ns = latest.newest_record_ns or self._newest_record_ns

    def _bounded(self, kind: str, agent: str | None, detail: Any) -> tuple[str, str, Any]:
        agent = self._label(agent)
        agent = agent if _admits(self._agents, agent, _MOST_AGENTS) else _OTHER
        if kind in _TOKEN_TYPES:
            model = self._label(detail)
            detail = model if _admits(self._models, (agent, model), _MOST_MODELS) else _OTHER
        return kind, agent, detail

    def _label(self, name: str | None) -> str:
        return printable(mask_secrets(mask_text(name or "(unnamed)", self._redact)))[:_LONGEST_LABEL]

    def _serve(self, request: dict[str, Any], respond: Callable[..., object]) -> Any:
        if request["PATH_INFO"] != "/healthz":
            return self._serve_metrics(request, respond)
        alive = self._is_alive()
        respond("200 OK" if alive else "503 Service Unavailable", [("Content-Type", "text/plain")])
        return [b"ok\n" if alive else b"the loop is stuck\n"]

    def collect(self) -> Iterator[Any]:
        """prometheus-client calls this for each scrape, on the server's thread."""
        families, total, latest = self._client.metrics_core, self._total, self._latest
        counter, gauge = families.CounterMetricFamily, families.GaugeMetricFamily
        yield from self._of_agents(counter, families.HistogramMetricFamily)
        yield counter("agenttrace_spans_exported", "Spans that the receiver accepted.", total.tally.exported)
        yield counter("agenttrace_spans_rejected", "Spans that the receiver rejected.", total.tally.rejected)
        yield counter("agenttrace_delivery_failures", "Passes that left spans unsent.", self._failures)
        newest, delivered = self._newest_record_ns / SECOND, self._export.accepted_at
        yield gauge("agenttrace_last_record_timestamp_seconds", "The time of the newest record.", newest)
        yield gauge("agenttrace_last_delivery_timestamp_seconds", "When a batch last arrived.", delivered)
        yield gauge("agenttrace_unread_bytes", "Bytes of log that wait for delivery.", latest.unread_bytes)
        yield gauge("agenttrace_open_runs", "Runs that are held back.", latest.counts.runs_held_back)
        diagnostics = counter("agenttrace_diagnostics", "Diagnostics, by code.", labels=["code"])
        for code in Code:
            diagnostics.add_metric([code.value], total.diagnostic_counts[code.value] * total.committed)
        yield diagnostics

    def _of_agents(self, counter: Any, histogram: Any) -> list[Any]:
        runs = counter("agenttrace_runs", "Runs, by outcome.", labels=["agent", "outcome"])
        times = histogram("agenttrace_run_duration_seconds", "How long runs took.", labels=["agent"])
        tokens = counter("agenttrace_tokens", "Tokens of model calls.", labels=["agent", "model", "type"])
        sums, bounds = self._shown, [*map(str, BUCKET_SECONDS), "+Inf"]
        for agent in sorted({agent for kind, agent, _ in sums if kind == "runs"}):
            for outcome in OUTCOMES:
                runs.add_metric([agent, outcome], sums["runs", agent, outcome])
            counts = accumulate(sums["bucket", agent, bucket] for bucket in range(len(bounds)))
            times.add_metric([agent], list(zip(bounds, counts, strict=True)), sums["seconds", agent, None])
        for (kind, agent, model), amount in sums.items():
            if kind in _TOKEN_TYPES:
                tokens.add_metric([agent, model, kind], amount)
        return [runs, times, tokens]


def _admits(known: set[Any], name: Any, most: int) -> bool:
    """Add a name to `known`, unless that is full. Returns whether the name is in it."""
    if len(known) < most:
        known.add(name)
    return name in known
