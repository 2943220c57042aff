"""The logs of real jobs, against what their agents and their scripted model noted."""

import json
from collections import Counter
from functools import cache

import pytest

from agenttrace_export import export, read_traces
from agenttrace_export.formats.flink import FORMAT, records
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.positions import NOWHERE
from tests.support import FIXTURES, in_order, read_spans, run, send

JOBS = sorted(path.parent for path in (FIXTURES / "jobs").glob("*/runs.json"))
EACH_JOB = pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)


def truth_of(job):
    return json.loads((job / "runs.json").read_text())


@cache
def placed(job, change):
    """Each event with its line, and the time of the input of the run that it is placed in, if any."""
    found = []
    for log in job.glob("*.log"):
        parse, lines = FORMAT.parser(log.name, SpanOptions()), log.read_bytes().splitlines()
        streams = {}
        for line in lines:
            unlinked = parse(change(line), NOWHERE)
            streams.setdefault(unlinked.stream, {})[unlinked.record.time_ns] = unlinked.record, line
        for stream, by_time in streams.items():
            for run_id, event in FORMAT.linker(stream, None).link([each for each, _ in by_time.values()]):
                if event.type != records.NOTE:
                    input_ns = None if run_id.startswith("unlinked/") else int(run_id.rpartition("@")[2])
                    found.append((event, by_time[event.time_ns][1], input_ns))
    return found


def fate(input_ns, true_ns):
    return "unplaced" if input_ns is None else "right" if input_ns == true_ns else "wrong"


def output_fates(job, change=bytes):
    owners = {output["ns"]: each["input_ns"] for each in truth_of(job) for output in each["outputs"]}
    return Counter(
        fate(input_ns, owners[event.time_ns])
        for event, _, input_ns in placed(job, change)
        if event.time_ns in owners
    )


@EACH_JOB
def test_every_output_is_in_its_run(job):
    found = output_fates(job)
    # Where runs have several calls under way, two equal answers that come together can be swapped.
    swapped = 2 * (job.name == "python-fan-out")
    assert found["right"] >= sum(len(each["outputs"]) for each in truth_of(job)) - swapped > 0


def test_the_order_alone_places_outputs_that_repeat_nothing_of_their_run():
    def without_output(line):
        record = json.loads(line)
        for holder in record["event"], record["event"]["attributes"]:
            holder |= {"output": True} if "output" in holder else {}
        return json.dumps(record).encode()

    # Nothing in such a log tells which of two adjacent replies gave two outputs.
    jobs = [job for job in JOBS if "split" not in job.name]
    found = sum((output_fates(job, without_output) for job in jobs), Counter())
    assert found["right"] >= 0.97 * found.total()


@EACH_JOB
def test_every_prompt_is_in_the_run_of_the_mail_that_it_quotes(job):
    mails = {each["input_ns"]: each["input"]["text"] for each in truth_of(job)}
    prompts = [
        (line, input_ns) for event, line, input_ns in placed(job, bytes) if event.type == records.CHAT_REQUEST
    ]
    assert prompts
    for line, input_ns in prompts:
        assert json.dumps(mails[input_ns])[1:-1] in json.dumps(json.loads(line))


def test_no_tool_call_is_in_a_wrong_run_and_most_are_in_their_own():
    found = Counter()
    for job in JOBS:
        callers = {
            call["id"]: each["input_ns"]
            for each in truth_of(job)
            for model_call in each["calls"]
            for call in model_call.get("tool_calls", ())
        }
        for event, _, input_ns in placed(job, bytes):
            if event.type == records.TOOL_REQUEST:
                found.update(fate(input_ns, callers[call.provider_id or call.id]) for call in event.calls)
    assert found["wrong"] == 0 and found["right"] >= 0.6 * found.total()


@EACH_JOB
def test_each_run_has_its_true_ending_and_key(job):
    traces = {
        trace.root.start_ns: trace for trace in read_traces(job, key_from="customer") if not trace.fragment
    }
    assert len(traces) == len(truth_of(job))
    for each in truth_of(job):
        trace = traces[each["input_ns"]]
        ending = trace.root.attributes.get("agenttrace.run.ending", "output")
        assert trace.key == each["key"]
        if each["ending"] == "cut_off":
            assert ending != "output" or each["outputs"]
        elif each["ending"] == "no_output":
            # Nothing shows that the last inputs of a log were taken up.
            assert (trace.outcome, ending) in {("unfinished", "no_output"), ("unfinished", "not_started")}
        elif each["ending"] == "no_tool_result":
            # The call itself may be in a fragment.
            assert ending in ("no_tool_result", "no_reply")
        else:
            assert ending == each["ending"]
        assert trace.outcome != "failed" or each["ending"] not in ("output", "no_output")


def test_a_prompts_template_variables_are_its_prompt():
    for trace in read_traces(FIXTURES / "jobs/python-classifier", capture_content=True):
        root, chat = (json.loads(span.attributes["gen_ai.input.messages"]) for span in trace.spans)
        assert chat[0]["parts"][0]["content"] == json.loads(root[0]["parts"][0]["content"])["text"]


def test_agents_that_share_a_log_are_named_by_their_models():
    job = FIXTURES / "jobs/java-two-agents"
    names = ["filter_*=filter", "support_*=support"]
    traces = {trace.root.start_ns: trace for trace in read_traces(job, agent_name=names)}
    for each in truth_of(job):
        # A dropped input could be either agent's.
        assert traces[each["input_ns"]].agent in ({each["agent"]} if each["calls"] else {each["agent"], None})


def test_a_key_path_or_a_pattern_that_matches_nothing_is_reported():
    job = FIXTURES / "jobs/python-classifier"
    summary = export(job, dry_run=True, key_from="client", agent_name=["shop*=x"])
    said = " ".join(each.message for each in summary.diagnostics if each.code == "OPTION_UNMATCHED")
    assert '"client"' in said and '"classifier_model"' in said
    summary = export(job, dry_run=True, key_from="customer", agent_name=["class*=x"])
    assert "OPTION_UNMATCHED" not in summary.diagnostic_counts


def test_a_healthy_default_log_passes_strict():
    done = run("export", "--dry-run", "--strict", FIXTURES / "jobs/python-two-agents")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["python-ignored", "python-filter", "java-fan-out"])
def test_a_log_that_is_exported_as_it_grows_gives_the_spans_of_one_pass(name, receiver, tmp_path):
    source = max((FIXTURES / "jobs" / name).glob("*.log"), key=lambda log: log.stat().st_size)
    log, lines = tmp_path / source.name, source.read_bytes().splitlines(keepends=True)
    options = {"state": tmp_path / "state.db", "key_from": "customer"}
    with log.open("ab", buffering=0) as file:
        for start in range(0, len(lines), 11):
            file.write(b"".join(lines[start : start + 11]))
            assert "LATE_RECORD" not in send(receiver, log, **options).diagnostic_counts
    send(receiver, log, settle="0s", **options)
    assert in_order(receiver.spans) == read_spans(log, key_from="customer")
