"""The names that `auto_instrument` takes, what each stands for, and switching them on."""

import pkgutil
import sys
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

from agenttrace_export.model.errors import FatalError
from agenttrace_export.model.text import quote
from agenttrace_export.recorder.faults import warn
from agenttrace_export.recorder.journal.journal import Journal
from agenttrace_export.recorder.outside.watched import journals, on_import


class Instrumentation(NamedTuple):
    library: str
    """The module that it records."""
    hook: str
    """The function that patches the library, by its name below `recorder`: most are slow to import."""
    module: str | None = None
    """Where the published instrumentation is, if we use one. Its package has the same name, with hyphens."""
    sees_model_calls: bool = False

    @property
    def package(self) -> str | None:
        return self.module and self.module.replace(".", "-").replace("_", "-")

    @property
    def is_installed(self) -> bool:
        return not self.package or any(metadata.distributions(name=self.package))

    def library_file(self) -> str | None:
        """Where the library is, if it is installed. It is not imported."""
        try:
            spec = find_spec(self.library)
        except (ImportError, ValueError):
            return None
        return (spec.origin or self.library) if spec else None

    def instrumentor(self, name: str) -> Any:
        """The class of the published instrumentation. Raises `FatalError` if it is missing or too old."""
        package, entries = self.package, metadata.entry_points(group="opentelemetry_instrumentor")
        try:
            for entry in entries:
                if (entry.name, entry.module) == (name, self.module):
                    return entry.load()
        except (ImportError, AttributeError) as error:
            raise FatalError(f"recording {name} needs {package}, which does not load: {error}") from error
        what = "a later release of" if self.is_installed else "the package"
        raise FatalError(f"recording {name} needs {what} {package}: pip install --upgrade {package}")


def _openinference(name: str, library: str | None = None, hook: str = "watch_framework") -> Instrumentation:
    module = f"openinference.instrumentation.{name}"
    return Instrumentation(library or name, f"ecosystem.frameworks:{hook}", module, sees_model_calls=True)


def _opentelemetry(library: str, package: str | None = None, hook: str = "watch_library") -> Instrumentation:
    module = f"opentelemetry.instrumentation.{package or library}"
    return Instrumentation(library, f"outside.libraries:{hook}", module)


INSTRUMENTATIONS = {
    "openai": _openinference("openai", hook="watch_client"),
    "anthropic": _openinference("anthropic", hook="watch_client"),
    "langchain": _openinference("langchain", "langchain_core"),
    "openai_agents": _openinference("openai_agents", "agents"),
    "pydantic_ai": Instrumentation("pydantic_ai", "ecosystem.frameworks:watch_pydantic_ai", None, True),
    "bedrock": _openinference("bedrock", "botocore"),
    "google_genai": _openinference("google_genai", "google.genai"),
    "llama_index": _openinference("llama_index", "llama_index.core"),
    **{name: _openinference(name) for name in ("crewai", "dspy", "groq", "litellm", "mistralai")},
    "smolagents": _openinference("smolagents"),
    "mcp": Instrumentation("mcp", "outside.clients:watch_mcp"),
    "requests": _opentelemetry("requests"),
    "httpx": _opentelemetry("httpx"),
    "httpx2": _opentelemetry("httpx2", "httpx"),
    "aiohttp": Instrumentation("aiohttp", "outside.clients:watch_aiohttp"),
    "urllib": Instrumentation("urllib.request", "outside.clients:watch_urllib"),
    "sqlalchemy": _opentelemetry("sqlalchemy", hook="watch_sqlalchemy"),
    "sqlite3": Instrumentation("sqlite3", "outside.sqlite:watch_sqlite"),
    "redis": _opentelemetry("redis"),
    "subprocess": Instrumentation("os", "outside.audit:watch_subprocesses"),
    "files": Instrumentation("os", "outside.audit:watch_files"),
}
_MODEL_CLIENTS = ("openai", "anthropic", "google_genai", "groq", "mistralai")
"""Each sees the calls of one maker's client. The others that see model calls see those of any client."""
_ALIASES = {"langgraph": "langchain"}
_HTTP_CLIENTS = ("requests", "httpx", "httpx2", "aiohttp", "urllib")
_OTHER_HTTP_CLIENTS = ("botocore", "curl_cffi", "httplib2", "niquests", "pycurl")

_in_place: set[str] = set()


def known_name(given: str) -> str:
    name = str(given).strip().lower().replace("-", "_")
    if (name := _ALIASES.get(name, name)) not in INSTRUMENTATIONS:
        raise ValueError(f"cannot instrument {quote(str(given))}: use {', '.join(INSTRUMENTATIONS)}")
    return name


def load(given: Iterable[str]) -> list[str]:
    """The names that can be recorded. Raises for one that cannot work, before anything has been changed."""
    names = list(dict.fromkeys(map(known_name, given)))
    # The Agents SDK's spans do not say when an MCP tool has failed.
    if "openai_agents" in names and "mcp" not in names and INSTRUMENTATIONS["mcp"].library_file():
        names.append("mcp")
    for name in names.copy():
        instrumentation = INSTRUMENTATIONS[name]
        if instrumentation.is_installed and not instrumentation.library_file():
            warn(f"{name} is not recorded, because {instrumentation.library} is not installed")
            names.remove(name)
        elif instrumentation.module:
            instrumentation.instrumentor(name)
    return names


def watch(names: list[str], journal: Journal) -> None:
    """From now on these are recorded, and no others but those that `run` switched on."""
    journals.clear()
    _record([*names, *on_import], journal)
    for name in names:
        _put_in_place(name)
    if not set(names).isdisjoint(_HTTP_CLIENTS) and (missed := _uncovered_clients(journals)):
        warn(f"these HTTP clients are installed, and their requests are not recorded: {', '.join(missed)}")


def watch_on_import(names: list[str], journal: Journal) -> None:
    """Record each library once the program imports it. To import it sooner is slow, and can change it."""
    on_import.update(names)
    _record(names, journal)
    for name in names:
        if find_spec("wrapt"):
            _await_import(name)
        else:  # Then no published instrumentation is installed, and ours are light.
            _put_in_place(name)


def installed(without: Collection[str]) -> list[str]:
    """What `run` can record here. No library is imported to find out."""
    wanted = {name: each for name, each in INSTRUMENTATIONS.items() if name not in without}
    return [name for name, each in wanted.items() if each.is_installed and each.library_file()]


def not_recorded(names: Collection[str]) -> Iterator[str]:
    """A line for each kind of library that is installed, and that none of `names` covers."""
    others = {name: each for name, each in INSTRUMENTATIONS.items() if name not in names}
    lacking = {name: each.package for name, each in others.items() if each.package and each.library_file()}
    if lacking:
        packages = " ".join(dict.fromkeys(lacking.values()))
        yield f"not recording {', '.join(lacking)}; for that, pip install {packages}"
    if missed := _uncovered_clients([*names, *lacking]):
        yield f"not recording the requests of {', '.join(missed)}, for which there is no instrumentation"


def _uncovered_clients(names: Collection[str]) -> list[str]:
    # Everybody has urllib, and requests comes with this package, so having those two says nothing.
    in_doubt = {"urllib"} if "requests" in sys.modules else {"urllib", "requests"}
    clients = (name for name in (*_HTTP_CLIENTS, *_OTHER_HTTP_CLIENTS) if name not in {*names, *in_doubt})
    return [name for name in clients if name in sys.modules or find_spec(name)]


def _record(names: list[str], journal: Journal) -> None:
    journals.update(dict.fromkeys(names, journal))
    watching = {name for name in names if INSTRUMENTATIONS[name].sees_model_calls}
    journal.sees_model_calls = bool(watching)
    others = {*_MODEL_CLIENTS} - watching if watching and watching.issubset(_MODEL_CLIENTS) else ()
    journal.unwatched_clients = [INSTRUMENTATIONS[name].library for name in others]


def _put_in_place(name: str) -> None:
    if name in _in_place:
        return
    _in_place.add(name)
    instrumentation = INSTRUMENTATIONS[name]
    try:
        hook = pkgutil.resolve_name(f"agenttrace_export.recorder.{instrumentation.hook}")
        if instrumentation.module:
            hook(name, instrumentation.instrumentor(name)())
        else:
            hook()
    except Exception as error:
        warn(f"{name} is not recorded", error)


def _await_import(name: str) -> None:
    from wrapt import register_post_import_hook

    instrumentation = INSTRUMENTATIONS[name]
    file, published = instrumentation.library_file(), instrumentation.module
    imported: set[str] = set()

    def note(module: ModuleType) -> None:
        # The program may have a module of its own with a name such as `agents`.
        if module.__name__ == published or instrumentation.library_file() == file:
            imported.add(module.__name__)
        # If it is the instrumentation that imports the library, it is half made, and we wait for it.
        if instrumentation.library in imported and (published in imported or published not in sys.modules):
            _put_in_place(name)

    for module in filter(None, (published, instrumentation.library)):
        register_post_import_hook(note, module)
