"""`agenttrace-export stats`"""

import re
from contextlib import closing
from dataclasses import replace
from typing import Any

import click

from agenttrace_export.api.options import parse_share
from agenttrace_export.cli.options import GroupedCommand, switch, value, values
from agenttrace_export.cli.stdio import json_line
from agenttrace_export.cli.viewing import View, baseline_option, by_option, print_answer, view_command
from agenttrace_export.model.text import quote
from agenttrace_export.model.times import parse_age
from agenttrace_export.stats.baseline import MEASURES, compare
from agenttrace_export.stats.document import document
from agenttrace_export.stats.statistics import CountingRules, Statistics
from agenttrace_export.views.gates import ANY_MEASURE, Gates, Verdict
from agenttrace_export.views.notes import table_notes
from agenttrace_export.views.terminal import painted, statistics_lines

_MEASURES = ", ".join(dict.fromkeys(MEASURES.values()))
_OVER_A_SHARE = "Exit 3 if more than this share of an agent's runs, such as 10%, "


def _regression_limit(text: str) -> tuple[str, float]:
    """Unlike a share it may pass 100%. A bare 20 is refused, since it surely lacks its percent sign."""
    measure, _, rate = (part.strip() for part in text.lower().rpartition("="))
    if measure not in (ANY_MEASURE, *MEASURES.values()):
        raise ValueError(f"unknown measure {quote(measure)}: use {_MEASURES}")
    percent = re.fullmatch(r"(\d+(?:\.\d+)?)\s*%", rate)
    return measure, float(percent[1] + "e-2") if percent else parse_share(rate)


@click.command("stats", cls=GroupedCommand, short_help="Print outcomes, latency, tokens and cost.")
@value("--max-failure-rate", "RATE", _OVER_A_SHARE + "failed or are unfinished.", type=parse_share)
@value("--max-error-rate", "RATE", _OVER_A_SHARE + "had an error, even a recovered one.", type=parse_share)
@value("--max-p95", "AGE", "Exit 3 if an agent's p95 is longer than this, such as 2s.", type=parse_age)
@value("--min-runs", "N", "Exit 3 if fewer runs than this are selected.", type=click.IntRange(0))
@baseline_option
@values(
    "--max-regression",
    "[MEASURE=]RATE",
    f"Exit 3 if a figure is worse than in the baseline by over this, such as 20%. Measures: {_MEASURES}.",
    type=_regression_limit,
)
@by_option
@switch("--json", "Print one JSON object.", "as_json")
@view_command
def command(paths: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Print how the runs in logs ended; calls, errors, latency, tokens and cost for each agent, model,
    tool and action; then the commonest errors and the slowest runs. Nothing is sent.

    \b
    Examples:
      agenttrace-export stats --since 24h --by hour logs/
      agenttrace-export stats --min-runs 20 --max-failure-rate 5% --max-p95 30s logs/
      agenttrace-export stats --baseline main.json --max-regression 20% --max-regression latency=50% logs/
    """
    options["max_regression"] = dict(options["max_regression"])
    gates = Gates(*map(options.pop, Gates._fields))
    if gates.max_regression and options["baseline"] is None:
        raise click.UsageError("--max-regression needs --baseline FILE, saved from an earlier stats --json")
    view = View(paths, options)

    def counting() -> CountingRules:
        """Called once the logs are read, so it knows when they end."""
        if gates.max_p95 is None:
            return view.counting
        end_ns = max((last_ns for _, last_ns in view.the_pass.scanned.periods.values()), default=0)
        return replace(view.counting, max_p95_ns=gates.max_p95, log_end_ns=end_ns)

    with closing(Statistics(view.counting)) as statistics:
        view.read(counting, statistics.merge)
        with view.working():
            comparison = compare(view.baseline, statistics) if view.baseline else None
            verdict = Verdict(gates, statistics, comparison)
            notes = view.notes + table_notes(statistics, comparison)
            result = document(statistics) if as_json else {}
            lines = [] if as_json else list(statistics_lines(statistics, comparison, notes, view.width))
    faults = verdict.breaches + verdict.unmeasured
    if faults and statistics.runs.outcomes["unfinished"] and options["settle"] is None:
        faults.append("if the job is still running, --settle 10m leaves out the runs in flight")
    if as_json:
        exit_code, error = view.verdict(faults)
        result |= {"comparison": comparison.to_dict()} if comparison else {}
        result |= {"runs_in_flight": view.the_pass.counts.runs_held_back, "notes": notes}
        result |= {"gates_unmeasured": verdict.unmeasured + verdict.warnings}
        result |= {"diagnostic_counts": view.the_pass.diagnostic_counts()}
        print_answer([json_line(result | {"error": error, "exit_code": exit_code})])
    elif statistics.time_range:
        print_answer(painted(lines, view.coloured))
    for warning in verdict.warnings:
        # Even with --quiet: a gate that judged only some things looks like one that judged them all.
        view.console.write(f"Warning: {warning}")
    view.finish(faults, statistics)
