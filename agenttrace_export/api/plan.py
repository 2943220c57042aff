"""The options of an export, checked once."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from agenttrace_export.api.options import Names, Path, ReadOptions, listed, refuse_unknown, resolve_options
from agenttrace_export.api.overwriting import refuse_overwriting
from agenttrace_export.delivery.settings import DeliveryOptions, resolve
from agenttrace_export.files.output import STDOUT
from agenttrace_export.model.diagnostics import Code
from agenttrace_export.model.options import WaitTimes
from agenttrace_export.model.text import quote
from agenttrace_export.model.times import SECOND, Age, parse_age
from agenttrace_export.pipeline.build import Measure
from agenttrace_export.read.sources import Source

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

SETTLE_WITH_STATE = "10m"
# A run's output can be logged a moment before its last action begins.
GRACE = "5s"
RETENTION = "90d"


class ExportOptions(ReadOptions, DeliveryOptions, total=False):
    """Every flag of `export`, as keyword arguments. None means not given."""

    span_exporter: SpanExporter | None
    output: Path | None
    dry_run: bool
    state: Path | None
    state_retention: Age | None
    time_shift: Age | None
    fail_on: Names | None
    strict: bool
    allow_empty: bool


class ExportPlan:
    """Only a follower changes a plan, between its passes."""

    def __init__(self, options: ExportOptions, *, follows: bool = False) -> None:
        """Raises `ValueError` for anything that cannot work."""
        refuse_unknown(options, ExportOptions.__annotations__)
        self.follows, self.dry_run = follows, bool(options.get("dry_run"))
        self.output = os.fspath(options.get("output") or "") or None
        self.state = os.fspath(options.get("state") or "") or None
        self.span_exporter = options.get("span_exporter")
        self.on_cluster = bool(options.get("scheduler"))
        self.to_backend = not (self.dry_run or self.output or self.span_exporter)
        self.settings = resolve(options, sends=self.to_backend, writes_lines=bool(self.output))
        self.pass_options = replace(resolve_options(options), waits=self._wait_times(options.get("settle")))
        self._refuse_conflicts()
        retention = options.get("state_retention")
        self.retention_seconds = parse_age(RETENTION if retention in (None, "") else retention) / SECOND
        self.time_shift_ns = parse_age(options.get("time_shift") or 0)
        self.fail_on = _codes(options.get("fail_on"))
        self.strict, self.allow_empty = bool(options.get("strict")), bool(options.get("allow_empty"))
        self.measure: Measure | None = None
        self.retry_faulty = True
        """Whether to read again a file that an earlier pass could not read, if it has at most grown."""

    def _wait_times(self, settle: Age | None) -> WaitTimes:
        if settle is not None:
            return WaitTimes(parse_age(settle), parse_age(settle))
        if self.state or self.follows:
            return WaitTimes(parse_age(SETTLE_WITH_STATE), parse_age(GRACE))
        return WaitTimes()

    def _refuse_conflicts(self) -> None:
        own_exporter = self.span_exporter is not None
        if sum(map(bool, (own_exporter, self.output, self.settings.sdk_exporter))) > 1:
            raise ValueError("choose one of --output, --sdk-exporter and span_exporter=")
        if self.follows and self.dry_run:
            raise ValueError("--follow cannot be used with --dry-run, which notes no progress")
        for given, flag, why in (
            (self.state, "--state", "the workers send, and cannot share one ledger"),
            (self.follows, "--follow", "the workers send, and cannot share one ledger"),
            (self.output, "--output", "the workers cannot write one file"),
            (own_exporter, "span_exporter=", "the workers send, and the exporter lives in this process"),
        ):
            if given and self.on_cluster:
                raise ValueError(f"{flag} cannot be used with --scheduler: {why}")

    @property
    def destination(self) -> str:
        if self.span_exporter is not None:
            return type(self.span_exporter).__name__
        return "standard output" if self.output == STDOUT else self.output or self.settings.shown_url

    @property
    def ledger_address(self) -> str:
        """Output files count as one destination, so that each pass can write a new one."""
        if self.output:
            return "--output"
        return self.destination if self.span_exporter else self.settings.ledger_url

    def refuse_to_overwrite(self, sources: list[Source]) -> None:
        """Raises `ValueError` if `--output` or `--state` is a file that the export reads."""
        tls = self.settings
        files = {"--ca-file": tls.ca_file, "--client-cert": tls.client_cert, "--client-key": tls.client_key}
        refuse_overwriting(sources, output=self.output, state=self.state, also_read=files)


def _codes(texts: Names | None) -> set[str]:
    names = [name.strip().upper() for text in listed(texts) for name in text.split(",")]
    if unknown := [name for name in names if name not in Code.__members__]:
        raise ValueError(f"unknown diagnostic {quote(unknown[0])}: use one of {', '.join(Code.__members__)}")
    return set(names)
