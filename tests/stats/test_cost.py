import subprocess
import sys
from datetime import datetime, timezone
from decimal import Decimal
from random import Random

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from agenttrace_export.model.prices import DOLLAR, LIST_PRICES, Price, Prices
from agenttrace_export.stats.tally import spend_of
from tests.commands import run_here
from tests.otlp.handmade import assemble, request, span
from tests.stats.runs import chat, logged_run, stats
from tests.support import REACT, run, write_log

READ, CREATED = "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_creation.input_tokens"
PROVIDER = "gen_ai.provider.name"


def dollars(call, prices=LIST_PRICES, day=None):
    if day:
        call.start_ns = int(day.timestamp()) * 10**9
    cost = spend_of(call, prices).cost
    return None if cost is None else cost / DOLLAR


def test_list_prices_agree_with_the_library_for_every_model():
    random, compared = Random(1), 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            day = datetime.fromtimestamp(random.randrange(1_700_000_000, 1_800_000_000), timezone.utc)
            read, created, thought = (random.randrange(90_000) for _ in range(3))
            given, made = read + created + random.randrange(1, 200_000), thought + 10
            more = {READ: read, CREATED: created, "gen_ai.usage.reasoning.output_tokens": thought}
            ours = dollars(chat("c", model.id, given, made, more | {PROVIDER: provider.id}), day=day)
            if ours is not None:
                usage = genai_prices.Usage(
                    input_tokens=given,
                    output_tokens=made,
                    cache_read_tokens=read,
                    cache_write_tokens=created,
                    output_reasoning_tokens=thought,
                )
                theirs = genai_prices.calc_price(
                    usage, model.id, provider_id=provider.id, genai_request_timestamp=day
                )
                assert ours == pytest.approx(float(theirs.total_price), abs=1e-11), model.id
                compared += 1
    assert compared > 1000


def test_a_call_costs_what_it_did_on_its_day():
    before, after = (datetime(2025, 6, day, tzinfo=timezone.utc) for day in (9, 10))
    assert [dollars(chat("c", "o3", 10**6, 0), day=day) for day in (before, after)] == [10, 2]


def test_cached_tokens_have_their_own_rate_whether_or_not_the_input_includes_them():
    expected = (100 * 3 + 8000 * 0.3 + 1000 * 3.75 + 10 * 15) / 10**6
    for given in (9100, 100):
        call = chat("c", "claude-sonnet-4-5", given, 10, {READ: 8000, CREATED: 1000})
        assert dollars(call) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "more", "expected"),
    [
        ("GPT-4o", {}, 2.5),
        ("openai/gpt-4o", {}, 2.5),
        ("my-deployment", {"gen_ai.response.model": "gpt-4o-2024-08-06", PROVIDER: "azure.ai.openai"}, 2.5),
        ("grok-3", {PROVIDER: "x_ai"}, 3),
        ("text-embedding-3-small", {"gen_ai.operation.name": "embeddings", PROVIDER: "openai"}, 0.02),
        ("gpt-4o", {PROVIDER: "strands-agents"}, 2.5),
        ("gpt-4o", {PROVIDER: "gcp.vertex.agent"}, 2.5),
        ("openai/gpt-4o", {PROVIDER: "openai"}, 2.5),
        ("models/gemini-2.5-flash", {PROVIDER: "gcp.gen_ai"}, 0.3),
        ("grok-3", {PROVIDER: "api.x.ai"}, 3),
        ("llama-3.1-8b-instant", {PROVIDER: "groq.chat"}, 0.05),
        ("amazon.nova-pro-v1:0", {}, 0.8),
        ("us.anthropic.claude-3-haiku-20240307-v1:0", {}, 0.25),
        ("bedrock/amazon.nova-pro-v1:0", {}, 0.8),
        ("ollama/deepseek-r1", {}, None),
        ("made-up", {}, None),
        (None, {}, None),
        ("deepseek-r1:8b", {}, None),
        ("deepseek-r1", {PROVIDER: "ollama"}, None),
        ("gpt-4o", {PROVIDER: "github-copilot"}, None),
    ],
)
def test_which_models_have_a_list_price(model, more, expected):
    made = None if "embeddings" in more.values() else 0
    assert dollars(chat("c", model, 10**6, made, more)) == expected


def read_cost(model, more, *prices):
    call = {
        "gen_ai.request.model": model,
        "llm.token_count.prompt": 10**5,
        "llm.token_count.completion": 10**4,
    }
    [trace], _ = assemble(request(span(1, None, call | more)))
    return trace.cost_usd(*prices)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the last price list for Python 3.10 has no tiers")
@pytest.mark.parametrize(("tier", "factor"), [("default", 1), ("flex", 0.5), ("priority", 2)])
def test_a_service_tier_has_its_own_rates(tier, factor):
    cost = read_cost("gpt-5", {"openai.response.service_tier": tier, "openai.request.service_tier": "auto"})
    assert cost == pytest.approx(0.225 * factor)


def test_a_tier_that_the_list_has_no_rates_for_is_not_priced_as_standard():
    assert read_cost("gpt-5", {"openai.response.service_tier": "scale"}) is None


def test_audio_tokens_have_their_own_rates():
    more = {"llm.token_count.prompt_details.audio": 5000, "llm.token_count.completion_details.audio": 700}
    usage = genai_prices.Usage(
        input_tokens=10**5, output_tokens=10**4, input_audio_tokens=5000, output_audio_tokens=700
    )
    expected = float(genai_prices.calc_price(usage, "gpt-realtime").total_price)
    assert read_cost("gpt-realtime", {}) < read_cost("gpt-realtime", more) == pytest.approx(expected)


def test_a_spans_own_cost_counts_only_where_no_price_is_known():
    own = {"llm.cost.total": 9}
    assert [read_cost("made-up", own), read_cost("gpt-5", own), read_cost("m", own, "m=1,0")] == [
        9,
        0.225,
        0.1,
    ]
    assert read_cost("made-up", {"gen_ai.usage.cost": 0.0}) is None


def test_an_agents_sum_is_not_priced_as_one_long_prompt():
    agent = {"gen_ai.operation.name": "invoke_agent"}
    assert read_cost("gemini-2.5-pro", agent) == 0.225
    assert read_cost("gemini-2.5-pro", agent | {"llm.token_count.prompt": 10**6}) is None


def test_the_first_price_that_matches_wins_over_the_rest_and_the_list():
    prices = Prices((Price("GPT-4o*", Decimal(1), Decimal(0)), Price("*", Decimal(7), Decimal(0))))
    assert [dollars(chat("c", model, 10**6), prices) for model in ("gpt-4o", "o3")] == [1, 7]


def test_half_a_count_has_no_cost():
    assert dollars(chat("c", "gpt-4o", 1000, None)) is None


def test_all_three_commands_give_the_same_cost():
    price = "--price", "fake-*= $2.50, 10"
    assert stats(REACT, *price)["runs"]["cost_usd"] == (2111 * 2.5 + 402 * 10) / 10**6
    for command in (["show"], ["stats"], ["report", "--output", "-"]):
        printed = run(*command, REACT, *price).stdout
        assert "$0.0093" in printed and "≥$" not in printed


def test_an_unknown_model_is_never_free():
    found = stats(REACT, "--price", "fake-chat=1,1")
    assert (found["runs"]["cost_usd"], found["runs"]["models_without_price"]) == (None, ["fake-chat-1"])
    assert found["notes"][-1] == '--price "fake-chat" was used for no model call.'
    assert stats(REACT, "--price", "*=0,0")["runs"]["cost_usd"] == 0


def test_a_partial_sum_says_what_it_leaves_out(tmp_path):
    records = logged_run("a", model="gpt-4o") + logged_run("b") + logged_run("c", model="gpt-4o", tokens=None)
    found = stats(log := write_log(tmp_path / "a.log", records))
    names = "cost_usd", "cost_is_partial", "model_calls_without_price", "model_calls_without_tokens"
    assert [found["runs"][name] for name in names] == [0.0035, True, 1, 1]
    printed = " ".join(run_here("stats", log).stdout.split())
    assert "≥$0.0035" in printed and 'No price is known for "m"' in printed
    assert "leaves out 1 call with no price and 1 call with no input and output counts" in printed


def test_own_prices_need_no_extra(tmp_path):
    log = write_log(tmp_path / "a.log", logged_run("a", model="gpt-4o") + logged_run("b"))
    program = "import sys; sys.modules['genai_prices'] = None; "
    program += "from agenttrace_export.cli.main import main; main()"
    command = [sys.executable, "-c", program, "stats", log, "--price", "m=1,10"]
    printed = " ".join(subprocess.check_output(command, encoding="utf-8").split())
    assert "≥$0.002 " in printed and "pip install '.[cost]'" in printed


@pytest.mark.parametrize("price", ["m=1", "=1,2", "m=2,50,10", "m=-1,2", "m=nan,1"])
def test_a_price_that_could_mean_anything_is_refused(price):
    done = run_here("stats", REACT, "--price", price)
    assert (done.returncode, "GLOB=IN,OUT" in done.stderr) == (2, True)
