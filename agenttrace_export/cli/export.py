"""`agenttrace-export export`"""

import logging
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from textwrap import wrap
from typing import TYPE_CHECKING, Any, cast

import click

from agenttrace_export.api.exporting import new_export
from agenttrace_export.api.plan import GRACE, RETENTION, SETTLE_WITH_STATE
from agenttrace_export.api.sending import Export
from agenttrace_export.api.summary import Exit, ExportSummary
from agenttrace_export.cli.console import Console, Interrupted, describe
from agenttrace_export.cli.options import GroupedCommand, shared_options, switch, value, values
from agenttrace_export.cli.stdio import json_line, write_out
from agenttrace_export.delivery import settings
from agenttrace_export.files.output import STDOUT
from agenttrace_export.model.errors import FatalError
from agenttrace_export.model.text import count, printable

if TYPE_CHECKING:
    from agenttrace_export.api.following.follower import Follower, FollowOptions


@click.command("export", cls=GroupedCommand, short_help="Send the runs in logs to an OTLP backend.")
@value("--protocol", "NAME", "grpc (the default), http/protobuf (or just http) or http/json.")
@value("--endpoint", "URL", "Default http://localhost:4317, or for HTTP http://localhost:4318/v1/traces.")
@values("--header", "K=V", "Send this header, such as an API key.", "headers")
@value("--service-name", "NAME", "Default flink-agents, or agenttrace for AgentTrace logs.")
@values("--resource-attribute", "K=V", "Add this attribute to the resource.", "resource_attributes")
@value("--batch-size", "N", f"Most spans in a request. Default {settings.BATCH_SIZE}.", type=int)
@value("--max-request-bytes", "N", "Largest request, uncompressed. Default: just under 4 MiB.", type=int)
@value("--max-in-flight", "N", f"Most requests at once. Default {settings.MAX_IN_FLIGHT}.", type=int)
@value("--max-spans-per-second", "N", "Send no faster than this, for a backfill.", type=float)
@value("--timeout", "S", f"Seconds to wait for an answer. Default {settings.TIMEOUT_SECONDS}; 0 is no limit.")
@value("--retry-for", "S", f"Seconds to keep retrying a batch. Default {settings.RETRY_SECONDS}; 0 is never.")
@value("--compression", "NAME", "none (the default) or gzip.")
@value("--ca-file", "FILE", "Trust this certificate authority (PEM or DER).")
@value("--client-cert", "FILE", "Present this certificate (PEM).")
@value("--client-key", "FILE", "The key of that certificate (PEM).")
@switch("--sdk-exporter", "Send through the stock OpenTelemetry exporters, for their credential plug-ins.")
@value("--output", "FILE", "Write OTLP/JSON lines instead of sending; - is standard output.")
@switch("--dry-run", "Convert and summarise; send and write nothing.")
@value("--state", "FILE", "Keep a ledger here: read only what is new, and send each span once.")
@switch("--follow", "Keep running, and send runs as they finish. Needs --state, unless the input is a pipe.")
@switch("--flush-on-stop", "With --follow: when stopped, send the runs that are still going, as unfinished.")
@value("--metrics", "[HOST:]PORT", "With --follow: serve /metrics and /healthz. A bare port is on loopback.")
@value("--state-retention", "AGE", f"Forget runs that no input has held for this long. Default {RETENTION}.")
@value(
    "--settle",
    "AGE",
    f"Hold back each run until it has been quiet this long; 0s sends everything. With --state or --follow, "
    f"the default is {SETTLE_WITH_STATE}, and {GRACE} for a run that its log shows to be over.",
)
@switch("--business-key-as-conversation-id", "Also write each business key as gen_ai.conversation.id.")
@switch("--openinference", "Also write the few attributes that Phoenix's lists need.")
@value("--time-shift", "AGE", "Move every time forward, for backends that hide old spans.")
@values("--fail-on", "CODE", "Exit 3 if there is a diagnostic with this code.")
@switch("--strict", "Exit 3 if any diagnostic shows a fault.")
@switch("--allow-empty", "Exit 0, not 4, if the input holds no run.")
@switch("--json", "Print the summary as one JSON object.", "as_json")
@shared_options
def command(
    paths: tuple[str, ...], follow: bool, as_json: bool, quiet: bool, verbose: bool, **options: Any
) -> None:
    """Send the runs in logs to an OTLP backend as traces.

    PATH is a file, a directory, a URL, or - for standard input. Flags beat the standard OTEL_* variables.

    \b
    Examples:
      agenttrace-export export --endpoint http://collector:4317 logs/
      agenttrace-export export --protocol http --endpoint https://otlp.example.com \\
          --header "Authorization=Bearer $TOKEN" --state sent.db logs/
      agenttrace-export export --follow --state sent.db --metrics 9464 /opt/flink/log

    \b
    Exit codes:
      0  every span was accepted
      1  something could not be read or was not delivered
      2  wrong usage
      3  --strict or --fail-on matched
      4  the input holds no run
    """
    spans_on_stdout = options["output"] == STDOUT and not options["dry_run"]
    if as_json and spans_on_stdout:
        raise click.UsageError("--json and --output - both need standard output")
    # The stock exporters log what the server said, which can echo a header.
    logging.getLogger("opentelemetry").addHandler(logging.NullHandler())
    console: Console
    given = cast("FollowOptions", options)
    if follow:
        from agenttrace_export.cli.following import FollowerConsole

        console = FollowerConsole(quiet=quiet, verbose=verbose)
        summary = _run(partial(console.new_follower, paths, given), console, bar=False)
    elif any([options.pop("metrics"), options.pop("flush_on_stop")]):
        raise click.UsageError("--metrics and --flush-on-stop need --follow")
    else:
        console = Console(quiet=quiet, verbose=verbose, reports_once=bool(options["state"]))
        summary = _run(partial(new_export, paths, given, console), console, bar=True)
        in_summary = () if as_json or quiet else summary.caveats
        console.diagnostics(summary.diagnostics, summary.diagnostic_counts, in_summary)
    never_began = summary.exit_code == Exit.FAILED and not (summary.files_read or summary.spans_assembled)
    said = () if quiet or never_began else _summary_lines(summary, dry_run=options["dry_run"])
    lines = [f"{printable(line)}\n" for line in said]
    try:
        if spans_on_stdout:
            click.echo("".join(lines), err=True, nl=False)
        elif as_json or lines:
            write_out([json_line(summary.to_dict())] if as_json else lines)
    except FatalError as error:
        console.error(str(error))
        summary = replace(summary, exit_code=summary.exit_code if summary.exit_code > 128 else Exit.FAILED)
    if summary.error:
        console.error(summary.error)
    sys.exit(summary.exit_code)


def _run(prepare: "Callable[[], Export | Follower]", console: Console, *, bar: bool) -> ExportSummary:
    work = None
    try:
        with console.working(bar=bar):
            try:
                work = prepare()
            except ValueError as error:
                raise click.UsageError(printable(str(error))) from None
            work.run()
    except (FileNotFoundError, FatalError, Interrupted) as error:
        exit_code = error.exit_code if isinstance(error, Interrupted) else Exit.FAILED
        so_far = work.summary() if work else ExportSummary(totals_known=False)
        return replace(so_far, error=printable(describe(error)), exit_code=exit_code)
    return work.summary()


def _summary_lines(summary: ExportSummary, *, dry_run: bool) -> Iterator[str]:
    at_least = "" if summary.totals_known else "at least "
    yield _headline(summary, at_least, dry_run)
    unsent = at_least + count(summary.spans_unsent, "span")
    if not summary.totals_known:
        unsent += "; the total is unknown, since not every run was built"
    read = f"{count(summary.records_read, 'record')} from {count(summary.files_read, 'file')}"
    runs, fragments = summary.traces - summary.fragments, count(summary.fragments, "fragment")
    with_usage = f"{summary.model_calls_with_usage:,} of {count(summary.model_calls, 'model call')}"
    if summary.traces_unwatched:
        with_usage += f" seen; {count(summary.traces_unwatched, 'run')} without auto_instrument may have more"
    diagnostics = ", ".join(f"{number:,} {code}" for code, number in summary.diagnostic_counts.items())
    held_back = f"{count(summary.spans_held_back, 'span')} of runs not yet settled"
    caveats = [line for caveat in summary.caveats for line in wrap(caveat, 84, break_on_hyphens=False)]
    period = f"{(summary.first_timestamp or '')[:19]}Z to {(summary.last_timestamp or '')[:19]}Z"
    rows = (
        ("Rejected", summary.spans_rejected, count(summary.spans_rejected, "span")),
        ("Not sent", not dry_run and (summary.spans_unsent or at_least), unsent),
        ("Sent before", summary.spans_sent_before, count(summary.spans_sent_before, "span")),
        ("Held back", summary.spans_held_back, held_back),
        ("Filtered out", summary.traces_filtered, count(summary.traces_filtered, "trace")),
        ("Sampled out", summary.traces_sampled_out, count(summary.traces_sampled_out, "trace")),
        ("Reconstructed", summary.traces_reconstructed, count(summary.traces_reconstructed, "trace")),
        *(("", True, line) for line in caveats),
        ("Runs", summary.fragments, f"{runs:,}, and {fragments} of events that fit no run for certain"),
        ("Read", summary.files_read, read),
        ("In no trace", summary.records_skipped, count(summary.records_skipped, "record")),
        ("Token usage", summary.model_calls, with_usage),
        ("Time range", summary.first_timestamp, period),
        ("Sample trace", summary.sample_trace_id, summary.sample_trace_id),
        ("Diagnostics", diagnostics, diagnostics),
    )
    yield from (f"  {label:<13} {text}" for label, shown, text in rows if shown)


def _headline(summary: ExportSummary, at_least: str, dry_run: bool) -> str:
    spans = f"{at_least}{count(summary.spans_assembled, 'span')} in {count(summary.traces, 'trace')}"
    if dry_run:
        return f"Dry run: {spans}; nothing was sent"
    whole = summary.spans_exported == summary.spans_assembled and not at_least
    part = "" if whole else f"{summary.spans_exported:,} of "
    return f"Exported {part}{spans}" + (f" to {summary.destination}" if summary.destination else "")
