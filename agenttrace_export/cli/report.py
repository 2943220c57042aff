"""`agenttrace-export report`

The page travels, so it holds no credential of a URL, no pattern of --redact and no key that was to be hashed.
"""

import os
import shlex
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import click

from agenttrace_export.cli.options import GroupedCommand, value
from agenttrace_export.cli.viewing import View, baseline_option, by_option, view_command
from agenttrace_export.model.content import mask_text
from agenttrace_export.model.text import printable, public_url
from agenttrace_export.model.times import format_timestamp
from agenttrace_export.read.sources import STDIN
from agenttrace_export.stats.baseline import compare
from agenttrace_export.views import words
from agenttrace_export.views.report import QUOTAS, page, scores
from agenttrace_export.views.shortlist import Picker, Shortlist

_FILTERS = "since until agent run key outcome errors-only sample"
# The flags that `show` needs to read the input as this command did.
_READING = """capture-content hash-keys allow-no-output include encoding max-malformed drop-attribute key-from
    agent-name provider-name price"""


@click.command("report", cls=GroupedCommand, short_help="Write one self-contained HTML page.")
@value("--output", "FILE", "Where to write the page; - is standard output.", required=True)
@baseline_option
@by_option
@view_command
def command(paths: tuple[str, ...], **options: Any) -> None:
    """Write a page about the runs in logs, to attach to a CI run or a ticket. Nothing is sent.

    It has outcomes, errors, latency, tokens, cost, diagnostics and a searchable waterfall of the failed and
    the slowest runs.

    \b
    Example:
      agenttrace-export report --output report.html logs/
    """
    view = View(paths, options)
    picker = Picker(replace(view.counting, by_wording=True), scores, QUOTAS, view.in_sample)
    with view.output_file() as target, closing(Shortlist(picker)) as shortlist:
        view.read(shortlist.picker, shortlist.add)
        if not view.the_pass.found_no_run:
            with view.working():
                comparison = compare(view.baseline, shortlist.statistics) if view.baseline else None
                target.commit(page(shortlist, _about_input(paths, options, view), comparison).encode())
            view.console.note(f"Wrote {target.name}: {words.outcomes(shortlist.statistics.runs)}")
    view.finish()


def _about_input(paths: tuple[str, ...], options: dict[str, Any], view: View) -> dict[str, Any]:
    """Where the runs came from, what was left out, and how `show` reads them again from any directory."""
    the_pass, spans, selection = view.the_pass, view.options.spans, view.options.selection
    pipes = {each.location for each in the_pass.sources if each.size is None and "://" not in each.location}
    paths = tuple(dict.fromkeys(STDIN if path in pipes else path for path in paths))
    public = [public_url(path) if "://" in path else path for path in paths]
    # `abspath` would be wrong where ".." follows a symbolic link.
    absolute = [
        path if path == STDIN or "://" in path else os.path.join(os.getcwd(), path) for path in public
    ]
    cautions = {
        "Pipe the same log into it.": STDIN in paths,
        "Add the URL's credentials or query, which this page leaves out.": public != list(paths),
        "Add your --redact patterns, which this page leaves out.": spans.redact,
        "It needs AGENTTRACE_HASH_SECRET.": spans.hash_secret,
    }
    flags = options | {"price": tuple(f"{p.glob}={p.input:f},{p.output:f}" for p in view.counting.prices.own)}
    for name in ("agent", "run", "key"):
        hashed = name == "key" and spans.hash_secret
        flags[name] = tuple("(hashed)" if hashed else mask_text(text, spans.redact) for text in flags[name])
    # An age such as 2h becomes the time that it meant.
    for name, time_ns in (("since", selection.since_ns), ("until", selection.until_ns)):
        flags[name] = None if time_ns is None else f"{format_timestamp(time_ns)[:19]}Z"
    return {
        "names": ["standard input" if path == STDIN else path for path in public],
        "files": [source.name for source in the_pass.sources],
        "filters": list(_written(flags, _FILTERS)),
        "filtered": the_pass.counts.runs_filtered,
        "baseline": options["baseline"],
        "has_content": spans.capture_content,
        "dropped": spans.drop_attributes,
        "notes": view.notes,
        "loss": the_pass.loss(),
        "diagnostics": the_pass.diagnostics(),
        "diagnostic_counts": the_pass.diagnostic_counts(),
        "show_arguments": " ".join([*_written(flags, _READING), *map(_quoted, absolute)]),
        "show_cautions": " ".join(caution for caution, applies in cautions.items() if applies),
    }


def _written(flags: dict[str, Any], names: str) -> Iterator[str]:
    """Each of these flags that was given, as it would be typed."""
    for name in names.split():
        given = flags[name.replace("-", "_")]
        for each in given if isinstance(given, tuple) else [given]:
            if each is not None and each is not False:
                yield f"--{name}" if each is True else f"--{name} {_quoted(str(each))}"


def _quoted(word: str) -> str:
    """Quote a word for a POSIX shell. An unprintable one is spelt in bytes, so that it can be pasted."""
    if printable(word) == word:
        return shlex.quote(word)
    plain = set(range(0x20, 0x7F)) - set(b"'\\")
    return "$'" + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"
