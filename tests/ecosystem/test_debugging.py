"""What the log of a plain tool loop holds to debug it with: tools, whole content and the request."""

import json
import shutil
import subprocess
import sys

import pytest

from agenttrace_export import read_traces, recorded
from tests.ecosystem.loops import QUESTION, SCHEMA, chat_loop, converse
from tests.ecosystem.model import RARE_GC, TOOL_ROUNDS, counted
from tests.support import ROOT


@pytest.fixture
def log(log):
    log.restart(auto_instrument=["openai", "anthropic", "httpx2"])
    return log


@pytest.fixture
def create(model):
    import openai

    with openai.OpenAI(api_key="none") as client:
        yield lambda **request: client.chat.completions.create(model="sunny-1", **request)


def test_a_tool_that_nothing_measured_is_inferred_between_its_two_model_calls(log, model):
    converse("openai_plain")
    (asked, told, _), (tool, _) = log.spans("chat"), log.spans("execute_tool", capture_content=True)
    names = ("gen_ai.tool.call.id", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result")
    assert [tool.attributes[name] for name in names] == ["call_0", '{"city":"Oslo"}', '"sunny"']
    assert tool.attributes["agenttrace.inferred"] is True
    assert (tool.start_ns, tool.end_ns) == pytest.approx((asked.end_ns, told.start_ns), abs=10_000)


@pytest.mark.parametrize("name", ["weather", "get_weather"])
def test_no_tool_is_inferred_beside_a_real_one(log, model, name):
    def with_a_real_tool(ask):
        def asking(*request):
            if (reply := ask(*request)).tool_calls:
                recorded(name, tool=True)(lambda: "sunny")()
            return reply

        return asking

    with recorded("trip"):
        converse("openai_plain", wrap=with_a_real_tool)
    marks = [span.attributes.get("agenttrace.inferred") for span in log.spans("execute_tool")]
    assert marks == [None] * TOOL_ROUNDS


def test_a_result_that_is_flagged_as_an_error_fails_its_tool(log, model):
    import anthropic

    with anthropic.Anthropic(api_key="none") as client:
        request = {"model": "sunny-1", "max_tokens": 9}
        tools = [{"name": "weather", "input_schema": SCHEMA}]
        call = client.messages.create(messages=[QUESTION], tools=tools, **request).content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "no station", "is_error": True}
        said = [QUESTION, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        client.messages.create(messages=said, **request)
    (tool,) = log.spans("execute_tool")
    assert (tool.failed, tool.status_message, log.traces()[0].outcome) == (True, "no station", "recovered")


def test_the_request_of_a_streamed_anthropic_call_is_inside_it(log, model):
    converse("anthropic_stream_helper")
    (outline,) = log.outlines()
    assert outline[:3] == ["action conversation", ".chat sunny-1", "..POST"]


def test_settings_always_leave_and_the_offered_tools_only_as_content(log, create):
    create(temperature=0.25, max_completion_tokens=50, **next(chat_loop()))
    log.logger.close()
    bare, whole = (log.spans("chat", capture_content=each)[0].attributes for each in (False, True))
    assert (bare["gen_ai.request.temperature"], bare["gen_ai.request.max_tokens"]) == (0.25, 50)
    assert "gen_ai.tool.definitions" not in bare
    assert [tool["name"] for tool in json.loads(whole["gen_ai.tool.definitions"])] == ["weather"]


@pytest.mark.parametrize(("limit", "kept"), [(None, 5000), (100, 100)])
def test_a_message_is_whole_up_to_the_limit(log, create, limit, kept):
    log.restart(auto_instrument="openai", max_content_length=limit)
    create(messages=[{"role": "user", "content": "word " * 1000}])
    (said,) = json.loads(log.spans("chat", capture_content=True)[0].attributes["gen_ai.input.messages"])
    assert len(said["parts"][0]["content"]) == kept


def test_a_conversation_is_logged_once_and_read_back_whole(log, create):
    said = []
    with recorded("chat"):
        for turn in range(20):
            said.append({"role": "user", "content": f"turn {turn}."})
            create(messages=said)
    assert [log.path.read_text().count(f"turn {turn}.") for turn in range(20)] == [1] * 20
    requests = [span.attributes["gen_ai.input.messages"] for span in log.spans("chat", capture_content=True)]
    assert [len(json.loads(each)) for each in requests] == list(range(1, 21))


def test_with_a_run_for_each_turn_the_log_still_grows_in_proportion(log, create):
    said = []
    for turn in range(50):
        said.append({"role": "user", "content": f"turn {turn}."})
        create(messages=said)
    last = log.bodies("cognitive")[-1]["input_messages"]
    assert (len(last), last[16]["left_out_before"], "turn 49." in repr(last)) == (32, 18, True)


def test_the_recipe_for_pytest_makes_a_run_of_each_test(model, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    folder = shutil.copytree(ROOT / "docs" / "examples" / "recipes", tmp_path / "recipes")
    command = [sys.executable, "-c", f"{RARE_GC}; import pytest; pytest.main(['-q'])"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "1 failed, 1 passed" in done.stdout
    traces = list(read_traces(folder / "traces"))
    tools = {run.outcome: [span.failed for span in run.spans if "tool" in span.name] for run in traces}
    assert (tools, counted(*traces)) == ({"completed": [False, False], "failed": [True]}, model.served())
