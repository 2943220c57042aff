"""One self-contained web page: the numbers of all runs, and as many of the runs as it has room for."""

import base64
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import jinja2

from agenttrace_export.model.text import count, printable, shorten
from agenttrace_export.model.trace import Span, Trace
from agenttrace_export.model.version import __version__
from agenttrace_export.stats import facts
from agenttrace_export.stats.baseline import MEASURES, Change, Comparison
from agenttrace_export.stats.errors import Errors, cause_of, errors_in
from agenttrace_export.stats.statistics import BINS_PER_DECADE, row_name, row_of
from agenttrace_export.stats.tally import spending, spends_in
from agenttrace_export.views import notes, tables, words
from agenttrace_export.views.shortlist import RunId, Shortlist, id_of
from agenttrace_export.views.waterfall import RUN_CHARACTERS, Gap, Line, waterfall

# The slowest runs of each sort, and the busiest. Each has its own room, so that none crowds out another.
QUOTAS: dict[Hashable, int] = {"failed": 250, "unfinished": 100, "recovered": 100, "slowest": 250}
QUOTAS |= {"busiest": 25, "fragment": 25}
# With the tables and diagnostics, the page stays near 5 MB: small enough to attach anywhere.
_RUNS_BYTES = 4_000_000
# The examples of errors come first, and share this much room.
_EXAMPLES, _EXAMPLES_CHARACTERS = 500, 2_400_000
_LEAST_BINS = 12
# As many labels as fit side by side on a phone.
_TICKS = 5


def scores(trace: Trace) -> Iterator[tuple[Hashable, int]]:
    if (sort := trace.outcome or "fragment") in QUOTAS:
        yield sort, -trace.root.duration_ns
    if not trace.fragment:
        yield "slowest", -trace.root.duration_ns
        if tokens := _tokens(trace.model_calls):
            yield "busiest", -tokens


class _Runs:
    """The runs on the page, and the places in them that the tables link to."""

    def __init__(self, shortlist: Shortlist, examples: list[Errors], about: Mapping[str, Any]) -> None:
        self.html: dict[tuple[int, int, str], str] = {}
        """Each run, under a key that sorts the worst outcome and the slowest run first."""
        self.kept: Counter[str] = Counter()
        self.anchors: dict[tuple[RunId, str], str] = {}
        """The anchor of each span that is on the page."""
        self._worst: dict[tuple[str, str | None, str], tuple[float, str]] = {}
        prices, template = shortlist.statistics.counting.prices, _environment().get_template("run.html")
        wanted, taken, used = defaultdict[RunId, set[str]](set), set[str](), 0
        for errors in examples:
            wanted[errors.first.run].add(errors.first.span_id)
        # One of each sort by turns, so that a page that fills up has every sort.
        turns = chain.from_iterable(zip_longest(*(shortlist.lists[sort] for sort in QUOTAS)))
        for run in dict.fromkeys([*wanted, *(entry[1] for entry in turns if entry)]):
            trace, anchor = shortlist[run], "run=" + ("-".join(run) if run[0] in taken else run[0])
            room = min(RUN_CHARACTERS, _EXAMPLES_CHARACTERS // (len(wanted) if run in wanted else 1))
            lines = waterfall(trace, room, wanted.get(run, ()), about["dropped"])
            values = {"run": trace, "anchor": anchor, "errors": errors_in(trace), "cause": cause_of(trace)}
            values |= {"spent": spending(trace, prices), "spends": spends_in(trace, prices), "lines": lines}
            html = template.render(values, about=about)
            if (used := used + len(html.encode())) > _RUNS_BYTES:
                break
            taken.add(run[0])
            sort = trace.outcome or "fragment"
            self.html[(*words.WORST_FIRST, "fragment").index(sort), -trace.root.duration_ns, anchor] = html
            self.kept[sort] += 1
            self._note_places(trace, anchor, [line.span for line in lines if isinstance(line, Line)])

    def _note_places(self, trace: Trace, anchor: str, shown: list[Span]) -> None:
        if not trace.fragment:
            failed = trace.outcome in ("failed", "unfinished")
            for row in (("runs", None), ("agents", row_name(trace.agent))):
                self._keep_worst(
                    row, anchor, failures=failed, errors=trace.failed, latency=trace.root.duration_ns
                )
                self._keep_worst(row, anchor, tokens=_tokens(trace.model_calls), calls=len(trace.model_calls))
        calls = Counter(map(row_of, trace.spans))
        for span in shown:
            self.anchors[id_of(trace), span.span_id] = place = f"{anchor}&span={span.span_id}"
            if span is not trace.root and (called := row_of(span)):
                self._keep_worst(called, place, errors=span.failed, latency=span.duration_ns)
                self._keep_worst(called, place, tokens=_tokens([span]), calls=calls[called])

    def _keep_worst(self, row: tuple[str, str | None], place: str, **measures: float) -> None:
        """Keep the place that has the highest value of each measure, for each row of the comparison."""
        for measure, value in measures.items():
            if value > self._worst.get((*row, measure), (0,))[0]:
                self._worst[(*row, measure)] = value, place

    def worst_case(self, change: Change) -> str:
        """The run or span on the page that is worst by a change's measure, if there is one."""
        measure = MEASURES[change.measure].replace("cost", "tokens")
        return self._worst.get((change.kind, change.name, measure), (0, ""))[1]


def page(shortlist: Shortlist, about: Mapping[str, Any], comparison: Comparison | None) -> str:
    """`about` tells of the input and the flags. The command makes it, and the templates read it."""
    statistics = shortlist.statistics
    # One wording of each type of error comes first, so that the many wordings of one type crowd out no other.
    firsts = {errors.first for _, errors in statistics.errors.rows}
    kinds = statistics.error_wordings.top(lambda kind, row: (row.first not in firsts, -row.number, kind))
    examples = [errors for _, errors in kinds.rows[:_EXAMPLES]]
    kinds.rows.sort(key=lambda row: (-row[1].runs_failed, -row[1].number, row[0]))
    folder = files(__package__ or "") / "page"
    script = (folder / "report.js").read_text("utf-8")
    template = _environment().get_template("report.html")
    return template.render(
        about=about,
        statistics=statistics,
        comparison=comparison,
        runs=_Runs(shortlist, examples, about),
        error_kinds=kinds,
        style=(folder / "report.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(sha256(script.encode()).digest()).decode(),
        version=__version__,
    )


class Bar(NamedTuple):
    runs: int
    height: float
    title: str
    tick: str


def histogram(bins: Counter[int], label: Callable[[float], str]) -> list[Bar]:
    """Bars on a logarithmic axis, with a label under every few."""
    if not bins:
        return []
    margin = max(_LEAST_BINS - (max(bins) - min(bins)), 0) // 2
    axis = range(max(min(bins) - margin, 0), max(bins) + margin + 1)
    step, tallest = -(-len(axis) // _TICKS), max(bins.values())

    def edge(index: int) -> str:
        return label(float(f"{10 ** (index / BINS_PER_DECADE):.2g}"))

    def bar(index: int) -> Bar:
        title = f"{edge(index)} to {edge(index + 1)}: {count(bins[index], 'run')}"
        return Bar(bins[index], bins[index] / tallest, title, "" if (index - axis[0]) % step else edge(index))

    return list(map(bar, axis))


def time_axis(duration_ns: int) -> list[tuple[float, str]]:
    """Round times from 0 on, each with its place as a fraction of the whole."""
    least = max(duration_ns / _TICKS, 1)
    decade = 10 ** math.floor(math.log10(least))
    step = next(times * decade for times in (1, 2, 5, 10) if times * decade >= least)
    return [(0, "0"), *((ns / duration_ns, words.duration(ns)) for ns in range(step, duration_ns, step))]


def _tokens(spans: list[Span]) -> int:
    return sum(usage.total for span in spans if (usage := span.usage))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "page"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.2%}".format, "shorten": shorten}
    environment.filters["time"] = words.time
    environment.tests |= {"gap": lambda item: isinstance(item, Gap), "inferred": facts.is_inferred}
    environment.globals |= {"count": count, "histogram": histogram, "time_axis": time_axis, "facts": facts}
    environment.globals |= {"notes": notes, "tables": tables, "words": words}
    return environment


def _shown(value: object) -> object:
    """Spell out control characters in whatever the template writes. Escaping for HTML comes after."""
    return "\n".join(map(printable, value.expandtabs(4).splitlines())) if type(value) is str else value
