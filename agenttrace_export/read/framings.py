"""What container runtimes, log shippers and log layouts wrap around the lines of a log.

A framing is either a prefix or a JSON object. Each line is judged alone, so they mix and nest with no flag.
"""

import re
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any, TypedDict

import msgspec
import orjson

# Docker and containerd split longer lines into parts of this size.
_PART_BYTES = 16 << 10
# journalctl prints "[4.2K blob data]" in place of a message that it leaves out, or in JSON, null.
LEFT_OUT = b" blob data]"
_TRUE = ("true", True)

Fields = dict[str, Any]


class Frame(msgspec.Struct, gc=False):
    """What one framing wrapped around one line."""

    text: bytes
    """The wrapped line, without its line break."""
    writer: str = ""
    """The pod or container, if the framing names it."""
    stream: str = ""
    """Standard output or error, if the framing says."""
    partial: bool = False
    """The text goes on in the next frame of this writer and stream."""
    wrapper: bytes = b""
    """The whole JSON, if the text holds no record. The JSON may itself be a record with a `message` field."""


_TIME = rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)"
_COLOUR = rb"(?:\x1b\[[\d;]{0,20}m){0,3}"
# The first that fits wins. Unless `unwrap` knows its name, a group holds the writer.
_PREFIXES = (
    # containerd and CRI-O: "TIME stdout F ". P marks a part and F the last one; more tags may follow a colon.
    _TIME + rb" (?P<stream>stdout|stderr) (?P<cri>[PF])(?::\S*)?(?: |$)",
    # kubectl logs --prefix: "[pod/tm-0/flink-main-container] "
    rb"\[(?P<kubectl>pod/[\w.-]{1,253}/[\w.-]{1,63})\](?: |$)",
    # docker compose logs and docker service logs: "taskmanager-1  | ". A log level is not a name.
    rb"%b(?P<compose>[a-z][\w.@-]{0,200}|[A-Z][\w.@-]{0,200}[-_]\d{1,4})" % _COLOUR
    + rb" {1,200}\|(?: %b|%b |%b$)" % ((_COLOUR,) * 3),
    # stern: "tm-0 flink-main-container ", maybe after a namespace. Any words look so, so a record or a date
    # must follow.
    rb"(?P<stern>(?:[a-z][a-z\d-]{0,62} )?[a-z][a-z\d.]{0,60}-[a-z\d.-]{1,200} [a-z][a-z\d-]{0,62}) "
    rb"(?=\{\"|\d{4}-\d\d-\d\d)",
    # syslog and journalctl: "Dec 25 16:40:00 node-1 flink[812]: "
    rb"(?:[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d|%b) " % _TIME
    + rb"(?P<syslog>[\w.-]{1,253} [\w./-]{1,200})\[\d{1,9}\]: ",
    # Fluent Bit's file output: "tag: [1798216800.1, {...}]"
    rb"(?P<fluent_bit>[\w./-]{1,500}): \[\d{1,12}\.\d{1,9}, (?=\{)",
    # Fluentd's file output: "TIME<tab>tag<tab>{...}"
    _TIME + rb"\t(?P<fluentd>[\w./-]{1,500})\t(?=\{)",
    # --timestamps of kubectl, Docker and Compose, and CI logs
    _TIME + rb"(?P<timestamps> )",
)
PREFIX = b"|".join(_PREFIXES)

# Fields that a shipper adds, and Docker's own files never have.
_SHIPPER_KEYS = frozenset(
    ["date", "@timestamp", "kubernetes", "container_id", "container_name", "logtag", "_p", "source_type"]
)
# JsonLayout; the Logstash, ECS, GELF and Google Cloud templates; Logback's encoders.
_LOGGER_KEYS = frozenset(["loggerName", "logger_name", "log.logger", "_logger", "logger"])
# After the layouts' names come those of Google Cloud Logging, Loki and journald.
_MESSAGE_KEYS = ("message", "full_message", "short_message", "msg", "log", "textPayload", "line", "MESSAGE")
_OTHER_KEYS = (
    *("log_processed", "stream", "source", "partial_message", "partial_last"),
    *("__CURSOR", "CONTAINER_ID", "CONTAINER_PARTIAL_MESSAGE", "_LINE_BREAK"),
)

OPENING_KEYS = (
    *("date", "@timestamp", "time", "kubernetes", "container_id", "container_name", "stream", "log"),
    *("instant", "timeMillis", "thread", "mdc", "@version", "version", "message"),
    *("loggerName", "logger_name", "timestampSeconds", "insertId", "textPayload", "__CURSOR"),
)
"""The keys that a JSON frame can open with, by which one is found again after damage."""

_LOGGER_OR_RECORD = rb'"(?:%b)"\s*:\s*"|"(?:%b)"\s*:\s*"[^"]*\{\\"' % (
    "|".join(sorted(_LOGGER_KEYS)).encode(),
    "|".join(_MESSAGE_KEYS).encode(),
)


@cache
def any_prefix() -> re.Pattern[bytes]:
    """Matches the prefix of any framing. It takes milliseconds to compile, which a plain log is spared."""
    return re.compile(PREFIX)


@cache
def _decoder() -> Callable[[bytes], Fields]:
    """Skips every field that no framing reads."""
    fields = dict.fromkeys((*_SHIPPER_KEYS, *_LOGGER_KEYS, *_MESSAGE_KEYS, *_OTHER_KEYS), Any)
    return msgspec.json.Decoder(TypedDict("fields", fields, total=False)).decode  # type: ignore[operator]


def unwrap(line: bytes) -> Frame | None:
    """Take the outermost framing off a line that has no line break, if it has one."""
    if line[:1] == b"{":
        return _unwrap_json(line)
    if not (prefix := any_prefix().match(line)):
        return None
    kind, text = prefix.lastgroup or "", line[prefix.end() :]
    if kind == "cri":
        return Frame(text, "", prefix["stream"].decode(), prefix["cri"] == b"P")
    if kind == "timestamps":
        return Frame(_without_inner_times(text) if len(text) > _PART_BYTES else text)
    return Frame(text.removesuffix(b"]") if kind == "fluent_bit" else text, prefix[kind].decode())


def is_torn_frame(line: bytes, neighbours: tuple[bytes, ...]) -> bool:
    """Whether a line of broken JSON was a frame, and not something that an application printed."""
    first_key = line.partition(b":")[0].rstrip()
    # A frame has few objects of its own before its message, so one that is glued on is among the first.
    glued = (line[each.start() :] for each in islice(re.finditer(rb'\{\s*"', line), 16))
    alike = (each for each in neighbours if each.startswith(first_key))
    return bool(re.search(_LOGGER_OR_RECORD, line) or any(map(unwrap, alike)) or any(map(unwrap, glued)))


def _without_inner_times(text: bytes) -> bytes:
    """Docker puts a time before every part of a line that it split."""
    start, parts = 0, []
    while stamp := re.compile(_TIME + b" ").match(text, start + _PART_BYTES):
        parts.append(text[start : stamp.start()])
        start = stamp.end()
    return b"".join([*parts, text[start:]])


def _unwrap_json(line: bytes) -> Frame | None:
    try:
        if not (fields := _decoder()(line)):
            return None
        frame = _shipper(fields) or _docker(fields) or _journal(fields) or _layout(fields)
    except (ValueError, TypeError, RecursionError):
        return None
    if frame and not frame.partial:
        frame.text = frame.text.rstrip(b"\r\n")
    if frame and "log" not in fields and b'{"' not in frame.text:
        frame.wrapper = line
    return frame


def _shipper(fields: Fields) -> Frame | None:
    """Fluent Bit, Fluentd, Vector and Filebeat."""
    if _SHIPPER_KEYS.isdisjoint(fields) or (text := _shipped_text(fields)) is None:
        return None
    if tag := fields.get("logtag") or fields.get("_p"):
        partial = tag == "P"
    elif "partial_message" in fields:
        partial = fields["partial_message"] in _TRUE and fields.get("partial_last") not in _TRUE
    else:
        # A part from Docker's file has no mark but its size, which grows a little where it cut a character.
        partial = _PART_BYTES <= len(text) <= _PART_BYTES + 12 and not text.endswith(b"\n")
    stream = str(fields.get("stream") or fields.get("source") or "")
    return Frame(text, _shipped_from(fields), stream, partial)


def _shipped_text(fields: Fields) -> bytes | None:
    for key in ("log", "message"):
        if type(value := fields.get(key)) is str:
            return value.encode()
    # With Merge_Log_Key, or a JSON decoder on the field, the line arrives as an object.
    for key in ("log_processed", "log", "message"):
        if type(value := fields.get(key)) is dict:
            return orjson.dumps(value)
    # With Merge_Log and no key, the record's fields stand among the shipper's, so the wrapper is the record.
    return b"" if type(fields.get("kubernetes")) is dict and fields.keys().isdisjoint(_MESSAGE_KEYS) else None


def _shipped_from(fields: Fields) -> str:
    pod = fields.get("kubernetes")
    if type(pod) is not dict:
        return str(fields.get("container_name") or fields.get("container_id") or "")
    namespace = pod.get("namespace_name") or pod.get("pod_namespace") or pod.get("namespace") or ""
    return f"{namespace}/{_name(pod, 'pod')}/{_name(pod, 'container')}"


def _name(pod: Fields, what: str) -> Any:
    """Filebeat nests the names that the others spell `pod_name` and `container_name`."""
    nested = pod.get(what)
    return nested.get("name", "") if type(nested) is dict else pod.get(f"{what}_name", "")


def _docker(fields: Fields) -> Frame | None:
    """Docker's json-file driver. Only the last part of a line has the line break."""
    text, stream = fields.get("log"), fields.get("stream")
    if type(text) is not str or type(stream) is not str:
        return None
    return Frame(text.encode(), "", stream, partial=not text.endswith("\n"))


def _journal(fields: Fields) -> Frame | None:
    """`journalctl -o json`. A message with a control character or a stray byte is an array of bytes."""
    if "__CURSOR" not in fields:
        return None
    message = fields.get("MESSAGE", "")
    text = LEFT_OUT if message is None else message.encode() if type(message) is str else bytes([*message])
    partial = fields.get("CONTAINER_PARTIAL_MESSAGE") in _TRUE or fields.get("_LINE_BREAK") == "line-max"
    return Frame(text, "", str(fields.get("CONTAINER_ID", "")), partial)


def _layout(fields: Fields) -> Frame | None:
    """The JSON layouts of Log4j and Logback, and any other object that carries a line as its message."""
    for key in _MESSAGE_KEYS:
        # Much JSON has a message. Without a logger, it is a frame only if an object stands in that message,
        # or if the key is `log`, which is all that Fluent Bit makes of a line that it tails.
        text = fields.get(key)
        if type(text) is str and (key == "log" or '{"' in text or not _LOGGER_KEYS.isdisjoint(fields)):
            return Frame(text.encode())
    return None
