"""The options that every command shares, checked before anything is read."""

import os
import re
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypedDict

from agenttrace_export.model.options import (
    DEFAULT_CONTENT_BYTES,
    DEFAULT_MAX_MALFORMED,
    InputOptions,
    Selection,
    SpanOptions,
    WaitTimes,
    WorkOptions,
)
from agenttrace_export.model.text import quote, valid_text
from agenttrace_export.model.times import Age, Moment, parse_age, parse_moment
from agenttrace_export.model.trace import OUTCOMES
from agenttrace_export.pipeline.passes import PassOptions

HASH_SECRET_VARIABLE = "AGENTTRACE_HASH_SECRET"
LEAST_CONTENT_BYTES = 16

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
Names = str | Iterable[str]


class TraceOptions(TypedDict, total=False):
    """The flags that choose runs and shape their spans, as keyword arguments. None means not given."""

    since: Moment | None
    until: Moment | None
    agent: Names | None
    run: Names | None
    key: Names | None
    errors_only: bool
    outcome: Names | None
    sample: float | str | None
    hash_keys: bool
    drop_attribute: Names | None
    capture_content: bool
    max_content_bytes: int | None
    redact: Names | None
    provider_name: Names | None
    agent_name: Names | None
    key_from: str | None
    allow_no_output: bool
    openinference: bool
    business_key_as_conversation_id: bool


class ReadOptions(TraceOptions, total=False):
    """The `TraceOptions`, and the flags that say how to read."""

    settle: Age | None
    include: Names | None
    encoding: str | None
    max_malformed: int | None
    workers: int | None
    scheduler: str | None
    spill_dir: Path | None


def refuse_unknown(options: Mapping[str, Any], known: Collection[str]) -> None:
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")


def listed(names: Names | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def path_list(paths: Paths) -> list[str]:
    found = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not found:
        raise ValueError("no input: name a file or a directory")
    return found


def resolve_options(options: ReadOptions) -> PassOptions:
    """Raises `ValueError` for anything that cannot work."""
    workers, scheduler = options.get("workers"), options.get("scheduler")
    max_malformed, spill_dir = options.get("max_malformed"), options.get("spill_dir")
    if workers is not None and workers < 1:
        raise ValueError("the number of workers must be at least 1")
    if max_malformed is not None and max_malformed < 0:
        raise ValueError("the limit on malformed records cannot be negative")
    if encoding := options.get("encoding"):
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {quote(encoding)}") from None
    if scheduler and not spill_dir:
        raise ValueError("--scheduler needs --spill-dir: a directory or URL that every worker can reach")
    if scheduler and workers:
        raise ValueError("--workers cannot be used with --scheduler: the cluster decides how many there are")
    return PassOptions(
        input=InputOptions(
            include=listed(options.get("include")),
            encoding=encoding,
            max_malformed=DEFAULT_MAX_MALFORMED if max_malformed is None else max_malformed or None,
        ),
        work=WorkOptions(workers, scheduler, os.fspath(spill_dir) if spill_dir else None),
        spans=_span_options(options),
        selection=_selection(options),
        waits=WaitTimes(parse_age(options.get("settle") or 0), by_record_time=True),
    )


def _span_options(options: TraceOptions) -> SpanOptions:
    limit = options.get("max_content_bytes")
    if limit is not None and limit < LEAST_CONTENT_BYTES:
        raise ValueError(f"the content cap must be at least {LEAST_CONTENT_BYTES} bytes")
    try:
        redact = tuple(map(re.compile, listed(options.get("redact"))))
    except re.error as error:
        # The pattern stays out of the message: it may spell the secret that it is meant to hide.
        raise ValueError(f"a pattern to redact is not a regular expression: {error}") from None
    key_path = () if (path := options.get("key_from")) is None else tuple(path.strip().split("."))
    if not all(key_path):
        raise ValueError("--key-from needs a dotted path into the input, such as id or values.0")
    return SpanOptions(
        capture_content=options.get("capture_content", False),
        max_content_bytes=limit or DEFAULT_CONTENT_BYTES,
        redact=redact,
        providers=_names_by_glob("--provider-name", options.get("provider_name")),
        agent_names=_names_by_glob("--agent-name", options.get("agent_name")),
        key_from=key_path,
        allow_no_output=bool(options.get("allow_no_output")),
        openinference=options.get("openinference", False),
        business_key_as_conversation_id=options.get("business_key_as_conversation_id", False),
        hash_secret=_hash_secret() if options.get("hash_keys") else None,
        drop_attributes=listed(options.get("drop_attribute")),
    )


def _names_by_glob(flag: str, texts: Names | None) -> tuple[tuple[str, str], ...]:
    """Read each [GLOB=]NAME. A bare name is the fallback, so it goes last wherever it was given."""
    try:
        rules = [valid_text(text).rpartition("=") for text in listed(texts)]
    except ValueError as error:
        raise ValueError(f"{flag}: {error}") from None
    if not all(name for _, _, name in rules):
        raise ValueError(f"{flag} must be NAME or GLOB=NAME")
    return tuple((glob or "*", name) for glob, _, name in sorted(rules, key=lambda rule: not rule[0]))


def _hash_secret() -> bytes:
    if not (secret := os.environ.get(HASH_SECRET_VARIABLE, "")).strip():
        # Without a secret, anyone could hash every order number and read the keys back.
        raise ValueError(f"--hash-keys needs a secret in the variable {HASH_SECRET_VARIABLE}")
    return os.fsencode(secret)


def parse_share(share: float | str) -> float:
    """Read a number from 0 to 1, or a percentage."""
    text = str(share).strip()
    try:
        number = float(text[:-1].rstrip() + "e-2" if text.endswith("%") else text)
    except ValueError:
        number = -1
    if not 0 <= number <= 1:
        raise ValueError(f"{quote(text)} is not a share such as 0.05 or 5%")
    return number


def _selection(options: TraceOptions) -> Selection:
    now_ns, moments = time.time_ns(), (options.get("since"), options.get("until"))
    since, until = (None if moment is None else parse_moment(moment, now_ns) for moment in moments)
    if since is not None and until is not None and since >= until:
        raise ValueError("--since must be earlier than --until")
    agents, runs, keys = listed(options.get("agent")), listed(options.get("run")), listed(options.get("key"))
    given = listed(options.get("outcome"))
    outcomes = tuple(name.strip().lower() for text in given for name in text.split(","))
    if unknown := [name for name in outcomes if name not in OUTCOMES]:
        raise ValueError(f"unknown outcome {quote(unknown[0])}: use {', '.join(OUTCOMES)}")
    sample = 1.0 if (share := options.get("sample")) is None else parse_share(share)
    return Selection(since, until, agents, runs, keys, bool(options.get("errors_only")), outcomes, sample)
