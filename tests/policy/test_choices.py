"""--redact, --hash-keys, --drop-attribute and --sample, one promise at a time."""

import hmac
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenttrace_export import assemble_traces, export, read_traces
from agenttrace_export.model.content import mask_text
from tests.commands import run_here
from tests.support import FIXTURES, FLINK, REACT, event, execution, read_spans, run, step, write_copies

FAILURES = FLINK / "failures"
KEY = "flink_agents.business_key"


def hashed(key, secret=b"s3cret"):
    return hmac.new(secret, key.encode(), "sha256").hexdigest()[:32]


@pytest.fixture
def secret(monkeypatch):
    monkeypatch.setenv("AGENTTRACE_HASH_SECRET", "s3cret")


def failing(message, name="act", **fields):
    return [
        step("started", name, 0, **fields),
        step("failed", name, 1, payload={"errorMessage": message}, **fields),
    ]


@pytest.mark.parametrize(
    ("pattern", "text", "masked"),
    [
        ("[A-Z]+", "token ABC", "token [REDACTED]"),
        (r"\d{4}\b", "card 12345678", "card 1234[REDACTED]"),
        (r"^\w{3}", "abcdefgh", "[REDACTED]defgh"),
        (r"\w+", "a b", "[REDACTED] [REDACTED]"),
    ],
)
def test_what_a_format_has_masked_is_not_masked_again(pattern, text, masked):
    records = [*failing(text), event("input", None, 0, {"input": text})]
    [trace] = assemble_traces(records, redact=pattern, capture_content=True)
    assert trace.root.status_message == trace.spans[1].status_message == masked
    [message] = json.loads(trace.root.attributes["gen_ai.input.messages"])
    assert message == {"role": "user", "parts": [{"type": "text", "content": masked}]}


@given(st.text("ab1 [", max_size=12), st.permutations(["a+b", "b1+", "[A-Z]", r"\]"]))
def test_the_order_of_patterns_does_not_matter(text, patterns):
    compiled = list(map(re.compile, patterns))
    assert mask_text(text, compiled) == mask_text(text, sorted(compiled, key=str))


def test_masking_everything_leaves_what_spans_are_and_what_they_count():
    kept = ("gen_ai.operation.name", "gen_ai.usage.input_tokens", "agenttrace.run.outcome")
    for plain, masked in zip(read_spans(FAILURES), read_spans(FAILURES, redact=".+"), strict=True):
        assert masked.name == "[REDACTED]"
        assert masked.attributes.keys() == plain.attributes.keys()
        assert list(map(masked.attributes.get, kept)) == list(map(plain.attributes.get, kept))


@pytest.mark.parametrize(
    ("name", "pattern"), [("x" * 60 + "sk-" + "7" * 30, r"sk-\d{30}"), ("sk-77", "^sk-.*")]
)
def test_no_part_of_a_masked_name_stays_in_a_span_or_a_diagnostic(name, pattern):
    seen = []
    traces = assemble_traces([step("started", name, 0)], redact=pattern, on_diagnostic=seen.append)
    assert [each.code for each in seen] == ["INCOMPLETE_EXECUTION"]
    assert "sk-" not in repr((traces, seen))


def test_filters_see_the_names_before_they_are_masked():
    [trace] = read_traces(FAILURES, key="order-2099", redact=r"order-\d+")
    assert trace.key == "[REDACTED]"


@pytest.mark.parametrize(
    "command", [["export", "--output", "-"], ["show"], ["stats", "--json"], ["report", "--output", "-"]]
)
def test_no_command_shows_a_hashed_key(command, secret):
    words = [*command, FAILURES, FLINK / "killed", "--capture-content"]
    keys = {trace.key for trace in read_traces([FAILURES, FLINK / "killed"])}
    done = (run if command[0] == "export" else run_here)(*words, "--hash-keys")
    assert done.returncode == 0
    assert not [key for key in keys if key in done.stdout + done.stderr]
    assert command[0] == "stats" or hashed("order-2099")[:12] in done.stdout


def test_a_key_becomes_its_hmac_and_either_form_selects_its_run(secret):
    for key in ("order-2099", hashed("order-2099")):
        [trace] = read_traces(
            FAILURES, hash_keys=True, key=key, business_key_as_conversation_id=True, redact=r"\d"
        )
        values = {span.attributes[name] for span in trace.spans for name in (KEY, "gen_ai.conversation.id")}
        assert values == {trace.key} == {hashed("order-2099")}


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("order-7", "no order-7.pdf", "no {}.pdf"),
        ("a@b.example", "GET /u/a%40b.example", "GET /u/{}"),
        (
            "4",
            "customer 4 asked gpt-4 for 4.5 or 44, then 4.",
            "customer {0} asked gpt-4 for 4.5 or 44, then {0}.",
        ),
    ],
)
def test_a_key_is_hashed_where_it_stands_in_text(key, text, expected, secret):
    [trace] = assemble_traces(failing(text, businessKey=key), hash_keys=True)
    assert trace.spans[1].status_message == expected.format(hashed(key))


def test_a_key_is_hashed_in_names_and_diagnostics(secret):
    seen = []
    records = [step("started", "pay order-7", 0, businessKey="order-7")]
    [trace] = assemble_traces(records, hash_keys=True, on_diagnostic=seen.append)
    assert trace.spans[1].name == f"action pay {hashed('order-7')}"
    assert seen[0].execution_id == f"pay {hashed('order-7')}"
    assert "order-7" not in repr(seen)


def test_content_stays_json_and_within_its_cap_when_its_keys_are_hashed(secret):
    records = [
        *execution("act", 0, 1, businessKey="order-7"),
        event("input", None, 0, {"input": "order-7 " * 15}),
    ]
    seen = []
    options = {"capture_content": True, "max_content_bytes": 200, "on_diagnostic": seen.append}
    [trace] = assemble_traces(records, hash_keys=True, **options)
    text = trace.root.attributes["gen_ai.input.messages"]
    assert len(text.encode()) <= 200
    assert json.loads(text)[0]["parts"][0]["content"].startswith(hashed("order-7"))
    assert [each.code for each in seen] == ["VALUE_TRUNCATED"]


def test_hashing_without_a_secret_is_a_usage_error():
    done = run("export", "--dry-run", "--hash-keys", REACT)
    assert done.returncode == 2
    assert "AGENTTRACE_HASH_SECRET" in done.stderr


def test_only_the_attributes_that_match_are_dropped_from_spans_and_events():
    def names(**options):
        spans = read_spans(FLINK / "checkpoint-recovery", **options)
        return {name for span in spans for holder in (span, *span.events) for name in holder.attributes}

    gone = names() - names(drop_attribute=["gen_ai.usage.*", "exception.message"])
    assert gone == {"gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "exception.message"}


@pytest.mark.parametrize(
    ("log", "glob", "operation"),
    [
        (REACT, "gen_ai.tool.call.arguments", "execute_tool"),
        (REACT, "gen_ai.input.*", "invoke_agent"),
        (FIXTURES / "agenttrace/envelope", "agenttrace.arguments", "invoke_agent"),
    ],
)
def test_the_openinference_copy_goes_with_its_original(log, glob, operation):
    def with_input(**options):
        spans = read_spans(log, capture_content=True, openinference=True, **options)
        return {
            span.attributes["gen_ai.operation.name"] for span in spans if "input.value" in span.attributes
        }

    assert with_input() - with_input(drop_attribute=glob) == {operation}


def test_a_dropped_key_is_not_shown_either():
    assert {trace.key for trace in read_traces(REACT, drop_attribute="*key")} == {None}


def test_a_sample_is_whole_runs_within_any_larger_sample_and_keeps_failures(tmp_path):
    log = write_copies(tmp_path / "events-1.log", 12)

    def kept(rate):
        return {trace.trace_id: trace for trace in read_traces(log, sample=rate)}

    none, few, half, every = map(kept, (0, "20%", 0.5, "100%"))
    assert none.keys() < few.keys() < half.keys() < every.keys()
    assert none.keys() == {name for name, trace in every.items() if trace.outcome == "failed"}
    assert len(none) == 12
    assert 30 <= len(half) - len(none) <= 54
    assert all(trace == every[name] for name, trace in half.items())
    summary = export(log, dry_run=True, sample=0.5)
    assert (summary.traces, summary.traces_sampled_out) == (len(half), len(every) - len(half))


@pytest.mark.parametrize("kept", range(3, 26, 3))
def test_no_start_or_end_of_a_key_is_left_where_a_cut_fell_inside_it(secret, kept):
    key = "maria.gonzalez@example.com"
    said = "x" * 100 + f" for {key}, and {key} too " + "y" * 100
    by_flink = {"truncatedString": said[: 105 + kept] + "...", "omittedChars": 100}
    records = [*failing(by_flink, businessKey=key), event("input", None, 0, {"input": said})]
    cap = len('[{"role":"user","parts":[{"type":"text","content":"…"}]}]'.encode()) + 2 * (105 + kept)
    [trace] = assemble_traces(records, hash_keys=True, capture_content=True, max_content_bytes=cap)
    assert trace.root.status_message == "x" * 100 + " for ..."
    [message] = json.loads(trace.root.attributes["gen_ai.input.messages"])
    assert message["parts"][0]["content"] == "x" * 100 + " for … too " + "y" * 100


def test_no_middle_of_a_key_is_left_between_our_cut_and_the_loggers(secret):
    key = "-".join(f"tenant{n}" for n in range(20))
    by_flink = {"truncatedString": "x" * 500 + key[:-5] + "...", "omittedChars": 100}
    records = [*execution("act", 0, 1, businessKey=key), event("input", None, 0, {"input": by_flink})]
    [trace] = assemble_traces(records, hash_keys=True, capture_content=True, max_content_bytes=200)
    assert "x…..." in trace.root.attributes["gen_ai.input.messages"]


@pytest.mark.parametrize("cap", range(200, 222))
def test_a_cut_message_keeps_its_question_and_no_part_of_a_secret(cap):
    said = "Read this. " + "sk-ABCDEFGH " * 50 + "can I return it?"
    records = [*execution("act", 0, 1), event("input", None, 0, {"input": said})]
    [trace] = assemble_traces(records, redact="[A-Z]{2,}", capture_content=True, max_content_bytes=cap)
    text = trace.root.attributes["gen_ai.input.messages"]
    start, end = json.loads(text)[0]["parts"][0]["content"].split("…")
    masked = said.replace("ABCDEFGH", "[REDACTED]")
    assert masked.startswith(start) and masked.endswith(end) and end.endswith("can I return it?")
    assert len(text.encode()) == cap


def test_fragments_that_are_left_out_are_not_counted_as_runs():
    log = FLINK / "release-0.3.1-overlap"
    assert "the input holds 24" in run_here("stats", "--outcome", "failed", log).stderr
    document = json.loads(run_here("stats", "--json", "--sample", "10%", log).stdout)
    assert document["runs"]["runs"] + document["runs_sampled_out"] == 24


@pytest.mark.parametrize(("option", "value"), [("outcome", "failed"), ("errors_only", True)])
def test_a_filter_for_failures_counts_the_unfinished_runs_that_it_left_out(option, value):
    (notice,) = export(FLINK / "killed", dry_run=True, **{option: value}).notices
    assert "left out 2 unfinished runs" in notice


@pytest.mark.parametrize(("folder", "hinted"), [("release-0.3.1", True), ("failures", False)])
def test_a_key_on_a_log_without_keys_points_to_key_from(folder, hinted):
    assert ("--key-from" in str(export(FLINK / folder, dry_run=True, key="none").notices)) == hinted
