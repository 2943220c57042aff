"""The address of a receiver, and the headers that go with each request to it."""

import base64
import ipaddress
import re
from urllib.parse import SplitResult, unquote, urlsplit

from agenttrace_export.model.secrets import MASK
from agenttrace_export.model.text import printable, public_url, quote, valid_text

GRPC = "grpc"
HTTP = "http/protobuf"
HTTP_JSON = "http/json"
TRACES_PATH = "/v1/traces"

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_METADATA_KEY = re.compile(r"[\w.-]+", re.ASCII)
# Some backends take their token in the path, so only a short word, a version or a number there is shown.
# After a word such as "token", only a version is.
_VERSION = r"v\d(?:alpha|beta)?\d?"
_PATH_SECRET = re.compile(
    rf"(?:(?<=token/)|(?<=key/)|(?<=secret/)|(?<=password/))(?!{_VERSION}(?![^/]))[^/]+"
    rf"|(?<=/)(?!(?:[a-z._-]{{1,15}}|{_VERSION}|\d{{1,6}})(?![^/]))[^/]+"
)
_URL_PARTS = re.compile(r"((?:[^/]*://)?[^/]*)(.*)", re.DOTALL)


def shown_url(url: str) -> str:
    """A URL for a message: with no user, password or query, and no token in its path."""
    host, path = _URL_PARTS.findall(public_url(url))[0]
    return printable(host + _PATH_SECRET.sub(MASK, path))


def default_url(protocol: str) -> str:
    return "http://localhost:4317" if protocol == GRPC else f"http://localhost:4318{TRACES_PATH}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def parse_url(text: str, protocol: str, *, insecure: bool) -> SplitResult:
    """`insecure` is for a gRPC endpoint with no scheme."""
    valid_text(text)
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        if not url.scheme and protocol == GRPC:
            url = url._replace(scheme="http" if insecure else "https")
        elif not url.scheme and is_loopback(url.hostname or ""):
            url = url._replace(scheme="http")
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in text
    except ValueError:
        valid = False
    if not valid:
        shown = quote(shown_url(text.rpartition("@")[2]))
        raise ValueError(f"{shown} is not a URL such as {default_url(protocol)}")
    return url


def checked_headers(headers: dict[str, str], protocol: str) -> dict[str, str]:
    """The headers, with their names in lower case. No message holds a value, which may be a secret."""
    for name, value in headers.items():
        if not (_METADATA_KEY if protocol == GRPC else _HEADER_NAME).fullmatch(name):
            raise ValueError("a header's name holds a character that is not allowed; write KEY=VALUE")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the value of the header {name} must be printable ASCII on one line")
    return {name.lower(): value for name, value in headers.items()}


def basic_authentication(url: SplitResult) -> dict[str, str]:
    """The header for the user and password in a URL."""
    if url.username is None:
        return {}
    credentials = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
    return {"authorization": f"Basic {base64.b64encode(credentials).decode()}"}


def secrets_of(url: str, headers: dict[str, str]) -> list[str]:
    """Every text in a request that a server must not be allowed to echo into our messages."""
    parts = urlsplit(url)
    secrets = [pair.partition("=")[2] for pair in parts.query.split("&")]
    secrets += _PATH_SECRET.findall(parts.path)
    secrets += [*map(unquote, secrets), *headers.values()]
    secrets += [value.split()[-1] for value in headers.values() if " " in value.strip()]
    try:
        encoded = headers.get("authorization", "").removeprefix("Basic ")
        return [*secrets, base64.b64decode(encoded, validate=True).decode().partition(":")[2]]
    except ValueError:
        return secrets
