"""`agenttrace-export show`"""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import dropwhile
from typing import Any

import click
from rich.text import Text

from agenttrace_export.cli.options import GroupedCommand, value, values
from agenttrace_export.cli.viewing import View, print_answer, view_command
from agenttrace_export.formats.agenttrace.records import SURFACES
from agenttrace_export.model.text import count
from agenttrace_export.views import words
from agenttrace_export.views.notes import notes
from agenttrace_export.views.shortlist import Picker, Shortlist, latest
from agenttrace_export.views.terminal import headline, note_lines, painted, wrapped
from agenttrace_export.views.tree import tree_lines


@click.command("show", cls=GroupedCommand, short_help="Print runs as trees with a waterfall.")
@value("--limit", "N", "Show the latest N runs. Default 10; 0 is all.", type=click.IntRange(0), default=10)
@value("--find", "TEXT", "Only runs with every word of TEXT in an id, key, name, error or value.", default="")
@values(
    "--surface",
    "NAME",
    "Of AgentTrace logs, show only this surface: operational, cognitive or contextual.",
    "surfaces",
    type=click.Choice(SURFACES, case_sensitive=False),
)
@view_command
def command(paths: tuple[str, ...], limit: int, find: str, surfaces: tuple[str, ...], **options: Any) -> None:
    """Print the latest runs in logs as trees, with outcomes, durations, tokens, cost and errors.
    Nothing is sent.

    With --capture-content, each tree also tells what was asked, thought, called and answered.

    \b
    Examples:
      agenttrace-export show --errors-only logs/
      agenttrace-export show --capture-content --key order-2007 logs/
    """
    view = View(paths, options)
    quotas = {"runs": limit, "fragments": limit}
    with closing(Shortlist(Picker(view.counting, latest, quotas, view.in_sample, find))) as shortlist:
        view.read(shortlist.picker, shortlist.add)
        print_answer(painted(_lines(shortlist, limit, surfaces, view), view.coloured))
    if find and not shortlist.statistics.time_range:
        view.console.note("No run holds the text of --find.")
    view.finish(noted=shortlist.statistics)


def _lines(shortlist: Shortlist, limit: int, surfaces: tuple[str, ...], view: View) -> Iterator[Text]:
    statistics, width, traces = shortlist.statistics, view.width, shortlist.oldest_first()
    if not statistics.time_range:
        return
    unshown, fragments = Counter(statistics.runs.outcomes), statistics.counts["fragments"]
    if 0 < limit < unshown.total():
        # Where earlier runs are left out, so are the fragments of their time.
        traces = dropwhile(lambda trace: trace.fragment, traces)
    instructions: set[int] = set()
    for index, trace in enumerate(traces):
        if index:
            yield Text()
        yield from tree_lines(trace, width, statistics.counting.prices, surfaces, instructions)
        fragments -= trace.fragment
        unshown.subtract(filter(None, [trace.outcome]))

    footer = list(headline(statistics.runs, width)) if statistics.runs.calls > 1 else []
    footer += note_lines(view.notes + notes(statistics), width)
    bad = ", ".join(f"{unshown[name]:,} {name}" for name in ("failed", "unfinished") if unshown[name])
    left_out = [count(unshown.total(), "other run") + (bad and f" ({bad})")] if unshown.total() else []
    left_out += [count(fragments, "fragment")] if fragments else []
    if left_out:
        footer += wrapped(Text(f"{words.listed(left_out)} left out; --limit 0 shows all", "dim"), width)
    if footer:
        yield from (Text(), *footer)
