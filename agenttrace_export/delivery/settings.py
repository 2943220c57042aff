"""Where and how to send: an option beats the `TRACES` variable, which beats the general one."""

import hashlib
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict, TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

from agenttrace_export.delivery import endpoint
from agenttrace_export.delivery.endpoint import GRPC, HTTP, HTTP_JSON, TRACES_PATH, shown_url
from agenttrace_export.files.output import LINE_LIMIT_BYTES
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.secrets import MASK
from agenttrace_export.model.text import printable, public_url, quote, shorten, valid_text
from agenttrace_export.model.times import SECOND, Age, parse_age

BATCH_SIZE = 512
# gRPC receivers refuse a message over 4 MiB unless told otherwise.
MAX_REQUEST_BYTES = (4 << 20) - 1024
# Below this, a span's ids and attribute names alone would not fit.
LEAST_REQUEST_BYTES = 1000
TIMEOUT_SECONDS = 30
# What "no limit" comes to: 24 days, the longest that a socket can be told to wait.
LONGEST_TIMEOUT_SECONDS = 2**31 // 1000
RETRY_SECONDS = 300
MAX_IN_FLIGHT = 16
# Slower than a span in a hundred seconds is a slip of the keyboard.
LEAST_SPANS_PER_SECOND = 0.01

_PROTOCOLS = {GRPC: GRPC, HTTP: HTTP, HTTP_JSON: HTTP_JSON, "http": HTTP}
_COMPRESSIONS = {"none": "none", "gzip": "gzip"}
_BOOLEANS = {"true": True, "false": False}
# The options whose flag is in the singular.
_FLAGS = {"headers": "header", "resource_attributes": "resource_attribute"}
_VALUE_LIMITS = "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"

_ROUTING_HEADER = re.compile(
    "project|tenant|org|experiment|dataset|space|stream|x-bt-parent|account|application|subsystem"
    "|db-name|database|table|index|repo"
)
_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|password")

Pairs = Mapping[str, str] | Iterable[str]
Path = str | os.PathLike[str]
Value = TypeVar("Value")


class DeliveryOptions(TypedDict, total=False):
    """The delivery flags of `export`, as keyword arguments. None means not given."""

    protocol: str | None
    endpoint: str | None
    service_name: str | None
    batch_size: int | None
    max_request_bytes: int | None
    max_in_flight: int | None
    timeout: Age | None
    retry_for: Age | None
    headers: Pairs | None
    resource_attributes: Pairs | None
    compression: str | None
    ca_file: Path | None
    client_cert: Path | None
    client_key: Path | None
    sdk_exporter: bool
    max_spans_per_second: float | None


@dataclass(frozen=True)
class Settings:
    protocol: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    resource: dict[str, str]
    batch_size: int
    max_request_bytes: int
    max_in_flight: int
    timeout: float
    retry_for: float
    gzip: bool
    ca_file: str | None
    client_cert: str | None
    client_key: str | None
    sdk_exporter: bool
    max_spans_per_second: float | None
    max_value_length: int | None
    """The longest attribute value, in bytes."""
    max_json_bytes: int | None
    """Set if requests leave as OTLP/JSON, which is larger than protobuf by a factor that the text decides."""
    notices: tuple[str, ...]
    """What to tell the user about the settings, such as a variable that was ignored."""

    @property
    def shown_url(self) -> str:
        return shown_url(self.url)

    @property
    def ledger_url(self) -> str:
        """What a state file knows the endpoint by. Its path may hold a token, so keep only a digest."""
        return printable(public_url(self.url))

    @property
    def routing_headers(self) -> dict[str, str]:
        """The headers that pick a project or a tenant behind the endpoint."""
        return {
            name: value
            for name, value in self.headers.items()
            if _ROUTING_HEADER.search(name) and not _CREDENTIAL_HEADER.search(name)
        }

    def credentials_tag(self, salt: bytes) -> bytes:
        """Differs, but for 1 time in 65,536, under other credentials. It is too short to give one away."""
        from agenttrace_export.delivery.tls import read_pem

        headers = sorted(self.headers.items() - self.routing_headers.items())
        secrets = headers, urlsplit(self.url).query, self.client_cert and read_pem(self.client_cert)
        return hashlib.scrypt(ascii(secrets).encode(), salt=salt, n=4096, r=8, p=1, dklen=2)

    @property
    def tls(self) -> bool:
        return self.url.startswith("https:")

    @property
    def address(self) -> str:
        url = urlsplit(self.url)
        return url.netloc if url.port else f"{url.netloc}:{443 if self.tls else 80}"

    def proxy(self) -> str | None:
        """The proxy that the environment names for this endpoint. Loopback never has one."""
        url = urlsplit(self.url)
        if endpoint.is_loopback(url.hostname or ""):
            return None
        from urllib.request import getproxies, proxy_bypass

        proxies = getproxies()
        # gRPC tunnels, so by its own convention it takes the HTTPS proxy whatever the scheme.
        schemes = ("grpc", "https", "http", "all") if self.protocol == GRPC else (url.scheme, "all")
        proxy = next((proxies[scheme] for scheme in schemes if proxies.get(scheme)), None)
        if not proxy or proxy_bypass(url.netloc):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def cite(self, words: str) -> str:
        """Someone else's words for a message: bounded, escaped, and without a secret that they echo."""
        secrets = endpoint.secrets_of(self.url, self.headers)
        # A value of a character or two, such as a tenant number, would mask parts of ordinary words.
        for secret in sorted((s for s in secrets if len(s) > 2), key=len, reverse=True):
            words = words.replace(secret, MASK)
        return printable(shorten(re.sub(r"(?<=://)[^/\s]*@", "", " ".join(words.split())), 500))


class _Sources:
    """The options and the environment. An empty variable is unset, as OpenTelemetry specifies."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self.notices: list[str] = []

    def first(self, parse: Callable[[Any], Value], *names: str, strict: bool = False) -> Value | None:
        """The first of these options and variables that is set. A bad option raises `ValueError`.

        A bad variable is skipped with a notice, unless it is `strict`: one that decides where spans go.
        """
        for name in names:
            is_variable = name.startswith("OTEL_")
            given = os.environ.get(name, "").strip() if is_variable else self._options.get(name)
            try:
                if given not in (None, ""):
                    return parse(given)
            except ValueError as error:
                if strict or not is_variable:
                    source = name if is_variable else "--" + _FLAGS.get(name, name).replace("_", "-")
                    raise ValueError(f"{source}: {error}") from None
                self.notices.append(f"{name} is ignored: {error}")
        return None

    def number(self, name: str, least: float) -> Any:
        def checked(number: float) -> float:
            if not least <= number < math.inf:
                raise ValueError(f"it must be a number of at least {least}")
            return number

        return self.first(checked, name)


def resolve(options: DeliveryOptions, *, sends: bool = True, writes_lines: bool = False) -> Settings:
    """Combine options with the environment. Raises `ValueError` for anything that cannot work.

    Unless the command `sends`, no variable and no certificate stops it. The endpoint and the headers are
    still worked out, since a ledger knows its destination by them.
    """
    sources, sdk_exporter = _Sources(options), options.get("sdk_exporter", False)
    protocol = sources.first(partial(_one_of, _PROTOCOLS), "protocol", *_otlp("PROTOCOL")) or GRPC
    if sends and sdk_exporter and protocol == HTTP_JSON:
        raise ValueError("--sdk-exporter cannot send http/json: add --protocol http/protobuf")
    if sends and (given := options.get("endpoint")) is not None and not given.strip():
        # An empty value is an unset variable in CI, and the default would send to the wrong place.
        raise ValueError("--endpoint is empty")
    url = _url(sources, protocol, sends)
    ca_file, client_cert, client_key = _certificates(sources, url) if sends else (None, None, None)
    max_request_bytes = sources.number("max_request_bytes", LEAST_REQUEST_BYTES) or MAX_REQUEST_BYTES
    max_json_bytes = max_request_bytes if sends and protocol == HTTP_JSON else None
    retry_for, timeout = sources.first(_seconds, "retry_for"), sources.first(_seconds, "timeout")
    if timeout is None:
        timeout = sources.first(_milliseconds, *_otlp("TIMEOUT"))
    return Settings(
        protocol=protocol,
        url=url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(),
        headers=_headers(sources, url, protocol, sends),
        resource=_resource(sources),
        batch_size=sources.number("batch_size", 1) or BATCH_SIZE,
        max_request_bytes=max_request_bytes,
        max_in_flight=sources.number("max_in_flight", 1) or MAX_IN_FLIGHT,
        timeout=TIMEOUT_SECONDS if timeout is None else min(timeout or math.inf, LONGEST_TIMEOUT_SECONDS),
        retry_for=RETRY_SECONDS if retry_for is None else retry_for,
        gzip=sources.first(partial(_one_of, _COMPRESSIONS), "compression", *_otlp("COMPRESSION")) == "gzip",
        ca_file=ca_file,
        client_cert=client_cert,
        client_key=client_key,
        sdk_exporter=sdk_exporter,
        max_spans_per_second=sources.number("max_spans_per_second", LEAST_SPANS_PER_SECOND),
        max_value_length=sources.first(_whole_number, *_VALUE_LIMITS),
        # With its line break, a line is still short of the limit.
        max_json_bytes=LINE_LIMIT_BYTES - 2 if writes_lines else max_json_bytes,
        notices=tuple(sources.notices),
    )


def _otlp(ending: str) -> tuple[str, str]:
    """The variable for traces, and the general one that it beats."""
    return f"OTEL_EXPORTER_OTLP_TRACES_{ending}", f"OTEL_EXPORTER_OTLP_{ending}"


def _one_of(choices: Mapping[str, Value], text: str) -> Value:
    if (word := text.strip().lower()) not in choices:
        raise ValueError(f"{quote(text)} is not one of {', '.join(choices)}")
    return choices[word]


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{quote(text)} is not a whole number")
    return int(text)


def _seconds(age: Age) -> float:
    return parse_age(age) / SECOND


def _milliseconds(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise ValueError(f"{quote(text)} is not a number of milliseconds")
    return float(text) / 1000


def _url(sources: _Sources, protocol: str, sends: bool) -> SplitResult:
    """The flag and the two variables each have their own rule for the path, and gRPC has no path."""
    insecure = sources.first(partial(_one_of, _BOOLEANS), *_otlp("INSECURE")) or False
    parse = partial(endpoint.parse_url, protocol=protocol, insecure=insecure)
    traces, general = _otlp("ENDPOINT")
    if url := sources.first(lambda text: text.strip() and parse(text.strip()), "endpoint"):
        path = TRACES_PATH if url.path in ("", "/") else url.path
    elif url := sources.first(parse, traces, strict=sends):
        path = url.path or "/"
    elif url := sources.first(parse, general, strict=sends):
        path = url.path.rstrip("/") + TRACES_PATH
    else:
        return urlsplit(endpoint.default_url(protocol))
    return url._replace(path="", query="", fragment="") if protocol == GRPC else url._replace(path=path)


def _certificates(sources: _Sources, url: SplitResult) -> list[str | None]:
    """The authority, our certificate and its key. Their variables count only for an https:// endpoint."""

    def readable(path: Path) -> str:
        if url.scheme != "https":
            raise ValueError(f"it needs an https:// endpoint, and {shown_url(url.geturl())} is not one")
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise ValueError(f"cannot read the certificate or key {printable(os.fspath(path))}")
        return os.path.abspath(path)

    endings = {"ca_file": "CERTIFICATE", "client_cert": "CLIENT_CERTIFICATE", "client_key": "CLIENT_KEY"}
    if url.scheme != "https":
        return [sources.first(readable, name) for name in endings]
    files = [sources.first(readable, name, *_otlp(ending), strict=True) for name, ending in endings.items()]
    if any(files):
        from agenttrace_export.delivery.tls import tls_context

        # gRPC would report a file that it cannot use as a receiver that is down.
        tls_context(*files)
    return files


def _pairs(given: Pairs) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {valid_text(str(key)): valid_text(str(value)) for key, value in given.items()}
    pairs = [valid_text(text).partition("=") for text in ([given] if isinstance(given, str) else given)]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        # The text itself stays out of the message: it may be a secret.
        raise ValueError("each entry must be KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _encoded_pairs(text: str) -> dict[str, str]:
    pairs = _pairs([part for part in text.split(",") if part.strip()])
    return {unquote(key): unquote(value) for key, value in pairs.items()}


def _headers(sources: _Sources, url: SplitResult, protocol: str, sends: bool) -> dict[str, str]:
    checked = partial(endpoint.checked_headers, protocol=protocol)
    inherited = sources.first(lambda text: checked(_encoded_pairs(text)), *_otlp("HEADERS"), strict=sends)
    own = sources.first(lambda pairs: checked(_pairs(pairs)), "headers")
    return (inherited or {}) | endpoint.basic_authentication(url) | (own or {})


def _resource(sources: _Sources) -> dict[str, str]:
    resource = sources.first(_encoded_pairs, "OTEL_RESOURCE_ATTRIBUTES") or {}
    if service_name := sources.first(valid_text, "OTEL_SERVICE_NAME"):
        resource[attr.SERVICE_NAME] = service_name
    resource |= sources.first(_pairs, "resource_attributes") or {}
    if service_name := sources.first(valid_text, "service_name"):
        resource[attr.SERVICE_NAME] = service_name
    return resource
