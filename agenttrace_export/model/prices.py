"""What a model call cost: by the user's own prices, the list that genai-prices bundles, or the span's word.

Money is counted in whole picodollars, so that a sum is the same in any order.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.text import quote
from agenttrace_export.model.times import SECOND
from agenttrace_export.model.usage import Usage, tokens

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider, TieredPrices

DOLLAR = 10**12
# A price in dollars per million tokens, times this, is in picodollars per token.
_PER_TOKEN = DOLLAR // 10**6

_DOLLARS = r"\s*\$?(\d{1,9}(?:\.\d*)?|\.\d+)\s*"
_PRICE = re.compile(rf"\s*(\S.*?)\s*={_DOLLARS},{_DOLLARS}", re.ASCII)

# A local copy of a model, which the list would take for its maker's paid service: "deepseek-r1:8b".
_LOCAL = re.compile(r"ollama|vllm|lm.?studio|llama.?cpp|localhost|127\.0\.0\.1|:(latest|[\d.]+b)")
# "amazon.nova-pro-v1:0", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", or the ARN of one.
_BEDROCK_ID = re.compile(r"arn:aws|[a-z-]+\.[a-z]")
# Their clients and frameworks also call other makers' models, and still give this name as the provider.
_CLIENTS = ("openai", "anthropic", "google")
_STANDARD_TIERS = ("", "default", "auto", "standard", "standard_only", "on_demand")


class Call(Protocol):
    """What pricing reads of a span."""

    attributes: dict[str, Any]
    start_ns: int


class Price(NamedTuple):
    """The user's price for some models, in dollars per million tokens."""

    glob: str
    input: Decimal
    output: Decimal

    @classmethod
    def parse(cls, text: str) -> "Price":
        if not (match := _PRICE.fullmatch(text)):
            raise ValueError(
                f"{quote(text)} is not GLOB=IN,OUT in dollars per million tokens, such as 'gpt-4o*=2.50,10'"
            )
        return cls(match[1], Decimal(match[2]), Decimal(match[3]))


class Prices(NamedTuple):
    own: tuple[Price, ...] = ()
    """The first that matches wins, and any wins over the list."""

    def own_price(self, call: Call) -> Price | None:
        for price in self.own:
            glob = price.glob.lower()
            if any(name == glob or fnmatchcase(name, glob) for name in _model_names(call)):
                return price
        return None

    def cost(self, call: Call, usage: Usage) -> int | None:
        """In picodollars. None if neither a price nor the span tells it."""
        if usage.input is not None and usage.output is not None:
            if price := self.own_price(call):
                return round((usage.input * price.input + usage.output * price.output) * _PER_TOKEN)
            if (rates := _listed_rates(call)) and (cost := _cost(rates, call.attributes, usage)) is not None:
                return cost
        # Some gateways write a cost of 0 for a model that they have no price for.
        stated = call.attributes.get(attr.AT_COST)
        return round(stated * DOLLAR) if isinstance(stated, float) and 0 < stated < 10**9 else None


LIST_PRICES = Prices()


@cache
def has_price_list() -> bool:
    return find_spec("genai_prices") is not None


def _text(call: Call, name: str) -> str:
    return str(call.attributes.get(name) or "").lower()


def _model_names(call: Call) -> tuple[str, str]:
    """The reply names the model exactly. A request may name only a deployment."""
    return _text(call, attr.RESPONSE_MODEL), _text(call, attr.REQUEST_MODEL)


def _listed_rates(call: Call) -> dict[str, Any] | None:
    """The list's rates on the day of a call, at its service tier."""
    provider = _text(call, attr.PROVIDER)
    answered, requested = _model_names(call)
    if not (listed := _listed_model(answered, provider) or _listed_model(requested, provider)):
        return None
    seller, model = listed
    day, tier = datetime.fromtimestamp(call.start_ns // SECOND, timezone.utc), _text(call, attr.AT_TIER)
    if tier in _STANDARD_TIERS:
        return vars(model.get_prices(day))
    # A reseller has its maker's standard rates, but not the tiers. Older lists have no tiers at all.
    variants = getattr(model, "price_variants", None) if any(model is m for m in seller.models) else None
    wanted = {"processing" if tier == "batch" else "service_tier": tier}
    starts = [
        getattr(each.constraint, "start_date", day.date()) for each in variants or () if each.when == wanted
    ]
    if not starts:
        return None
    # The list dates a tier from when it was listed, so an earlier call takes the first rates that it has.
    return vars(model.get_prices(max(day, datetime.combine(min(starts), day.timetz())), wanted))


@lru_cache(maxsize=1024)
def _listed_model(name: str, provider: str) -> "tuple[Provider, ModelInfo] | None":
    if not (name and has_price_list()):
        return None
    from genai_prices.data_snapshot import get_snapshot

    for provider_id, model_name in _lookups(name, _listed_provider(provider), provider):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(model_name, None, provider_id, None)
    return None


def _listed_provider(provider: str) -> "Provider | None":
    """Find a provider by its name, as in "x_ai" or the Vercel AI SDK's "groq.chat", or by its host."""
    from genai_prices.data_snapshot import get_snapshot

    names = (provider, provider.replace("_", "-"), provider.partition(".")[0])
    for name, url in (*((name, None) for name in names), (None, f"https://{provider}")):
        with suppress(LookupError):
            return get_snapshot().find_provider(None, name, url)
    return None


def _lookups(name: str, listed: "Provider | None", provider: str) -> Iterator[tuple[str, str]]:
    """The providers and model names to try, best first."""
    if listed:
        yield listed.id, name
        yield listed.id, name.partition("/")[2]
    if (listed is None or listed.id in _CLIENTS) and not _LOCAL.search(f"{provider} {name}"):
        if _BEDROCK_ID.match(name):
            yield "aws", name
        # "litellm" makes the list find a provider by the model's name, or by a prefix as in "openai/gpt-4o".
        yield "litellm", name
        yield "litellm", name.rpartition("models/")[2]
        # By name alone, the list does not find OpenAI's embedding models.
        yield "openai", name


def _cost(rates: dict[str, Any], attributes: dict[str, Any], usage: Usage) -> int | None:
    """The sum that `calc_price` makes, which at half a millisecond a call would outlast reading the log."""
    given, made = usage.input or 0, usage.output or 0
    fresh = given - usage.cache_read - usage.cache_creation
    reasoning = min(usage.reasoning, made)
    cached_audio = min(tokens(attributes, attr.CACHED_AUDIO_TOKENS) or 0, usage.cache_read)
    heard = min(max((tokens(attributes, attr.AUDIO_INPUT_TOKENS) or 0) - cached_audio, 0), fresh)
    spoken = min(tokens(attributes, attr.AUDIO_OUTPUT_TOKENS) or 0, made - reasoning)
    dollars = Decimal(0)
    for number, names in (
        (fresh - heard, ("input_mtok",)),
        (heard, ("input_audio_mtok", "input_mtok")),
        (usage.cache_read - cached_audio, ("cache_read_mtok", "input_mtok")),
        (cached_audio, ("cache_audio_read_mtok", "cache_read_mtok", "input_audio_mtok", "input_mtok")),
        (usage.cache_creation, ("cache_write_mtok", "input_mtok")),
        (made - reasoning - spoken, ("output_mtok",)),
        (reasoning, ("output_reasoning_mtok", "output_mtok")),
        (spoken, ("output_audio_mtok", "output_mtok")),
    ):
        if number:
            if (rate := next((rates[name] for name in names if rates.get(name) is not None), None)) is None:
                return None
            # An agent's span sums several calls, and does not say whether any had a long prompt.
            if attr.AT_SUMS_CALLS in attributes and _for_prompt(rate, given) != _for_prompt(rate, 0):
                return None
            dollars += number * _for_prompt(rate, given)
    fee = _for_prompt(rates.get("requests_kcount") or Decimal(0), given)
    return round(dollars * _PER_TOKEN + fee * (DOLLAR // 1000))


def _for_prompt(rate: "Decimal | TieredPrices", input_tokens: int) -> Decimal:
    """A long prompt moves all of a call's tokens to a higher rate."""
    if isinstance(rate, Decimal):
        return rate
    return next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base)
