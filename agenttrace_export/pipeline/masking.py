"""Masking the text of a run: secrets always, and what `--redact` and `--hash-keys` ask for."""

import hmac
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import filterfalse
from typing import Any
from urllib.parse import quote as percent_encoded

import msgspec
from msgspec import structs

from agenttrace_export.formats.base import Run
from agenttrace_export.formats.content import rewrite_attribute, was_cut
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import as_text, mask_text, rewrite
from agenttrace_export.model.diagnostics import Finding
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.secrets import (
    ID_CHARACTERS,
    MASK,
    is_secret_name,
    mask_secrets,
    mask_value,
    without_content,
)
from agenttrace_export.model.text import ELLIPSIS
from agenttrace_export.model.trace import OUTCOMES, Attributes, Trace, change_attributes
from agenttrace_export.model.usage import MODEL_OPERATIONS
from agenttrace_export.otlp.allowed import ALLOWED, KEYS, is_allowed
from agenttrace_export.otlp.conventions import OPERATIONS
from agenttrace_export.otlp.cutting import cut_value, may_be_json

# Half of the digest: keys will not collide, and it is as long as a trace id.
_HASH_DIGITS = 32
# A shorter key, such as 4 or 2024, is also part of model names, dates and ids, where it is no key.
_DISTINCTIVE_KEY_LENGTH = 6
# If a value was cut in the middle of a key, a remainder of this many characters is removed too.
_SHORTEST_KEY_PART = 3
_CUT = rf"({ELLIPSIS}|\.\.\.(?!\.))"

# These attributes hold our own words, by which backends and views tell what a span is.
_ENDINGS = {"success", "failed", "reused", "cancelled"}
_OWN_WORDS: dict[str, set[Any]] = {
    attr.OPERATION: {*MODEL_OPERATIONS, *OPERATIONS[attr.OI_KIND].values(), "parse"},
    attr.OI_KIND: {*OPERATIONS[attr.OI_KIND], "CHAIN"},
    attr.RUN_OUTCOME: {*OUTCOMES},
    attr.FLINK_STATUS: _ENDINGS,
    attr.AT_STATUS: _ENDINGS,
    attr.AT_SURFACE: {"operational", "cognitive", "contextual"},
}
_OWN_SERVICES = ("agenttrace", "flink-agents")

# In a file's path, `?` is a plain character. The format has cut the query from a target that is a URL.
_PATHS = {attr.FILE_PATH, attr.AT_TARGET, attr.AT_DESTINATION}

# Every trace repeats the same few words, so those that were found harmless are remembered.
_harmless: set[object] = set()
_MOST_HARMLESS, _LONGEST_REMEMBERED = 1024, 8192
_ID_BYTES = ID_CHARACTERS.encode()
# A failed run has its error on several spans.
_recently_without_content = lru_cache(maxsize=64)(without_content)


def hash_key(key: str, secret: bytes) -> str:
    return hmac.digest(secret, key.encode(), "sha256").hex()[:_HASH_DIGITS]


def mask_finding(finding: Finding, options: SpanOptions) -> Finding:
    """A finding as it may be shown. Only `mask_run` knows a run's keys, so it hashes those."""
    if options.redact:
        finding = _changed(finding, partial(mask_text, patterns=options.redact))
    return structs.replace(finding, message=_without_secrets(finding.message, options))


def mask_run(run: Run, options: SpanOptions) -> None:
    trace = run.trace
    if not (options.redact or options.hash_secret or options.capture_content) and _mask_quickly(trace):
        return
    masker = _Masker(trace, options, run.findings)
    change_attributes(trace, masker.attributes)
    for span in trace.spans:
        span.name = _changed_name(span.name, masker.text)
        span.status_message = masker.error(span.status_message)
        for event in span.events:
            event.name = masker.text(event.name)
        if span.extras:
            span.extras.trace_state = masker.trace_state(span.extras.trace_state)
            for link in span.extras.links:
                link.trace_state = masker.trace_state(link.trace_state)
    if (service := trace.origin.service_name) not in _OWN_SERVICES:
        trace.origin = structs.replace(trace.origin, service_name=masker.error(service))
    trace.run_id = masker.text(trace.run_id)
    trace.agent = trace.agent and masker.text(trace.agent)
    trace.key = trace.key and masker.key(trace.key)
    if options.redact or options.hash_secret:
        run.findings[:] = [_changed(finding, masker.text) for finding in run.findings]


def _without_secrets(text: str, options: SpanOptions) -> str:
    return mask_secrets(text) if options.capture_content else _without_content(text)


def _without_content(text: str) -> str:
    return (_recently_without_content if len(text) < _LONGEST_REMEMBERED else without_content)(text)


def _mask_quickly(trace: Trace) -> bool:
    """Mask the status messages by the default rules. Returns whether all other values are harmless."""
    unknown: list[Any] = []
    others: list[Any] = [trace.run_id, trace.agent, trace.key, trace.origin.service_name]
    if trace.origin.resource or trace.origin.scope_attributes:
        others.append(trace.origin)
    try:
        for span in trace.spans:
            for value in span.attributes.values():
                if value not in _harmless:
                    unknown.append(value)
            others.append(span.name)
            if span.status_message or span.events or span.origin or span.extras:
                if span.extras and (span.extras.links or span.extras.trace_state):
                    return False
                span.status_message = span.status_message and _without_content(span.status_message)
                others.append(span.origin)
                for event in span.events:
                    others += event.name, *event.attributes.values()
        unknown += filterfalse(_harmless.__contains__, others)
    except TypeError:  # An attribute of OTLP input holds a map.
        return False
    if not "".join([f"{value}" for value in unknown]).encode("ascii", "replace").translate(None, _ID_BYTES):
        return True
    if len(_harmless) > _MOST_HARMLESS:
        _harmless.clear()
    for value in set(unknown):
        if not (text := str(value)).strip(ID_CHARACTERS):
            continue
        plain = msgspec.to_builtins(value, builtin_types=[bytes])
        if rewrite(plain if type(plain) is str else mask_value(plain), without_content) != plain:
            return False
        if len(text) < _LONGEST_REMEMBERED:
            _harmless.add(value)
    return True


def _changed_name(name: str, change: Callable[[str], str]) -> str:
    """A span's name is a verb and then a name from the log, to which a pattern may be anchored."""
    verb, space, rest = name.partition(" ")
    return changed if (changed := change(name)) != name else verb + space + change(rest)


def _changed(finding: Finding, change: Callable[[str], str]) -> Finding:
    def quotation(match: re.Match[str]) -> str:
        # No pattern can be trusted to match what a cut left of a secret.
        return f'"{MASK if match[1].endswith(ELLIPSIS) else _changed_name(match[1], change)}"'

    message = change(re.sub(r'"([^"]*)"', quotation, finding.message))
    execution_id = finding.execution_id and change(finding.execution_id)
    return structs.replace(finding, message=message, execution_id=execution_id)


class _Masker:
    """Changes the texts of one run."""

    def __init__(self, trace: Trace, options: SpanOptions, findings: list[Finding]) -> None:
        self._options = options
        self._findings = findings
        self._hashes: dict[str, str] = {}
        """For each way to spell one of the run's keys, the hash of that key."""
        if secret := options.hash_secret:
            for key in sorted(set(_keys_of(trace))):
                hashed = self._hashes[key] = hash_key(key, secret)
                self._hashes.setdefault(percent_encoded(key, safe=""), hashed)
                self._hashes.setdefault(json.dumps(key)[1:-1], hashed)
        self._made = set(self._hashes.values())
        self._redacts_or_hashes = bool(options.redact or self._hashes)

    def text(self, text: str) -> str:
        return _without_secrets(self._redacted_and_hashed(text), self._options)

    def _redacted_and_hashed(self, text: str) -> str:
        if not self._redacts_or_hashes or text in self._made:
            return text
        return self._without_keys(mask_text(text, self._options.redact))

    def content(self, text: str) -> str:
        """The format has applied `--redact` already, so matches that its masks created are skipped."""
        return self._without_keys(mask_text(text, self._options.redact, again=True))

    def error(self, text: str) -> str:
        return _without_secrets(self.content(text), self._options)

    def key(self, key: str) -> str:
        return self._hashes.get(key) or self.text(key)

    def trace_state(self, state: str) -> str:
        """Keep a trace state whole or drop it, since a masked one would not parse."""
        return state if self.text(state) == state else ""

    def attributes(self, attributes: Attributes) -> Attributes:
        return {
            name if name in ALLOWED or name in attr.CONTENT else self.text(name): self._value(name, value)
            for name, value in attributes.items()
        }

    def _value(self, name: str, value: Any) -> Any:
        if name in KEYS and value not in (None, ""):
            key = as_text(value)
            return value if (changed := self.key(key)) == key else changed
        if name == attr.EXCEPTION_MESSAGE:
            return rewrite_attribute(name, value, self.error)
        if not is_allowed(name, value):
            changed = rewrite_attribute(name, value, self.content) if self._redacts_or_hashes else value
            changed = _mask_content(name, changed)
            return changed if changed == value else self._within_cap(name, value, changed)
        if name in _PATHS:
            return mask_value(rewrite_attribute(name, value, self._redacted_and_hashed))
        if type(value) is str:
            return value if value in _OWN_WORDS.get(name, ()) else self.text(value)
        return value if type(value) in (int, float) else mask_value(rewrite_attribute(name, value, self.text))

    def _within_cap(self, name: str, before: Any, after: Any) -> Any:
        """A hash is longer than most keys, so content that was cut to fit may be over the cap again."""
        cap = self._options.max_content_bytes
        if cut_value(name, before, cap) != before or (cut := cut_value(name, after, cap)) == after:
            return after
        self._findings.append(was_cut(name, cap, None, None))
        return cut

    def _without_keys(self, text: str) -> str:
        if any(map(text.__contains__, self._hashes)):
            text = self._any_key.sub(lambda match: self._hashes.get(match[0], match[0]), text)
        if self._hashes and len(parts := re.split(_CUT, text)) > 1:
            cuts = ["", *parts[1::2], ""]
            parts[::2] = map(self._without_cut_keys, cuts, parts[::2], cuts[1:])
            return "".join(parts)
        return text

    def _without_cut_keys(self, cut_before: str, kept: str, cut_after: str) -> str:
        """The text between two cut marks, without any part of a key at its edges."""
        start, end = 0, len(kept)
        for key in self._hashes:
            if cut_after:
                end = min(end, len(kept) - _overlap(kept, key))
            if cut_before == ELLIPSIS:  # Flink's "..." keeps no end of the text, and our own cut does.
                start = max(start, _overlap(kept[: len(key)][::-1], key[::-1]))
                if cut_after and len(kept) >= _SHORTEST_KEY_PART and kept in key:
                    return ""
        return kept[start:end]

    @cached_property
    def _any_key(self) -> re.Pattern[str]:
        def alone(key: str) -> str:
            if len(key) < _DISTINCTIVE_KEY_LENGTH:
                return rf"(?<!\w)(?<!\w[-.]){re.escape(key)}(?![-.]?\w)"
            return re.escape(key)

        # Masks and hashes are matched only to be stepped over.
        keys = map(alone, sorted(self._hashes, key=len, reverse=True))
        return re.compile("|".join([re.escape(MASK), *self._made, *keys]))


def _mask_content(name: str, value: Any) -> Any:
    """Captured content without its secrets. JSON stays JSON."""
    if is_secret_name(name) and isinstance(value, str | tuple):
        return MASK
    if isinstance(value, str) and may_be_json(name, value):
        with suppress(msgspec.DecodeError, RecursionError):
            decoded = msgspec.json.decode(value)
            return (
                value if (masked := mask_value(decoded)) == decoded else msgspec.json.encode(masked).decode()
            )
    return mask_value(value)


def _overlap(text: str, key: str) -> int:
    """How many characters from the start of a key stand at the end of a text. Too few count as none."""
    start = text.find(key[:_SHORTEST_KEY_PART], max(len(text) - len(key) + 1, 0))
    while start >= 0 and not key.startswith(text[start:]):
        start = text.find(key[:_SHORTEST_KEY_PART], start + 1)
    return len(text) - start if start >= 0 else 0


def _keys_of(trace: Trace) -> Iterator[str]:
    found = [trace.key]

    def collect(attributes: Attributes) -> Attributes:
        found.extend(
            as_text(attributes[name]) for name in KEYS & attributes.keys() if attributes[name] is not None
        )
        return attributes

    change_attributes(trace, collect)
    return filter(None, found)
