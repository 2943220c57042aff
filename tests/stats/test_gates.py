import pytest

from agenttrace_export import read_rows
from agenttrace_export.stats.statistics import CountingRules
from agenttrace_export.views.gates import Gates, Verdict
from tests.commands import run_here
from tests.state.growing import just_now
from tests.stats.runs import logged_run, span, stats, trace
from tests.support import EPOCH_NS, FLINK, REACT, step, write_log

FAILURES, KILLED = FLINK / "failures", FLINK / "killed"


@pytest.mark.parametrize(
    ("log", "flags", "exit_code"),
    [
        (FAILURES, ["--max-error-rate", "87.5%"], 0),
        (FAILURES, ["--max-error-rate", "0.874"], 3),
        (FAILURES, ["--max-error-rate", "5"], 2),
        (FAILURES, ["--max-error-rate", "nan"], 2),
        (FAILURES, ["--max-failure-rate", "12.5%"], 0),
        (FAILURES, ["--max-failure-rate", "10%"], 3),
        (KILLED, ["--max-failure-rate", "39%"], 3),
        (KILLED, ["--max-error-rate", "0"], 0),
        (FAILURES, ["--max-p95", "3s"], 3),
        (FAILURES, ["--max-p95", "3200ms"], 0),
        (FAILURES, ["--max-p95", "soon"], 2),
        (FAILURES, ["--min-runs", "8"], 0),
        (FAILURES, ["--min-runs", "9"], 3),
    ],
)
def test_gates(log, flags, exit_code):
    done = run_here("stats", log, *flags)
    assert done.returncode == exit_code
    assert (flags[0] in done.stderr) == bool(exit_code)
    assert ("Slowest runs" in done.stdout) == (exit_code != 2)


@pytest.mark.parametrize(
    "gate", ["--max-failure-rate=0", "--max-error-rate=0", "--max-p95=1s", "--min-runs=1"]
)
def test_a_gate_with_no_run_fails(gate):
    done = run_here("stats", REACT, "--agent", "ReactAgent", gate, "-q")
    assert (done.returncode, gate.partition("=")[0] in done.stderr) == (3, True)


def test_an_agent_whose_runs_never_ended_has_no_p95_and_fails_the_gate(tmp_path):
    records = logged_run("a", ending="started", agentName="stuck") + logged_run("b", agentName="fine")
    found = stats("--max-p95", "1s", write_log(tmp_path / "a.log", records))
    assert {row["name"]: row["p95_ms"] for row in found["agents"]} == {"fine": 100, "stuck": None}
    assert (found["exit_code"], 'nothing to measure for "stuck"' in found["error"]) == (3, True)


@pytest.mark.parametrize(
    ("hung", "since", "code"),
    [(10, 0, 3), (2, 0, 3), (1, 0, 0), (10, 598_000, 0)],
    ids=["many", "two", "one", "new"],
)
def test_a_run_that_is_open_for_longer_than_the_limit_is_over_it(tmp_path, hung, since, code):
    records = [r for n in range(20) for r in logged_run(f"quick{n}", start=600_000)]
    records += [step("started", "act", since, run=f"hung{n}") for n in range(hung)]
    found = stats("--max-p95", "5s", write_log(tmp_path / "a.log", records))
    assert found["exit_code"] == code
    assert not code or f"p95 of 10m 00s or more, counting {hung} runs that never ended" in found["error"]


def test_a_filter_does_not_hide_how_long_the_log_went_on(tmp_path):
    records = logged_run("quick", agentName="a") + logged_run("hung", ending="started", agentName="a")
    log = write_log(tmp_path / "a.log", records + logged_run("late", start=600_000, agentName="b"))
    assert "p95 of 10m 00s or more" in stats("--max-p95", "5s", "--agent", "a", log)["error"]


@pytest.mark.parametrize(("took", "breaches"), [(10, 0), (9000, 1)])
def test_a_run_that_was_cut_off_counts_for_as_long_as_it_ran(took, breaches):
    cut_off = trace(span("root", {"agenttrace.run.ending": "no_output"}, end=took), outcome="unfinished")
    statistics = CountingRules(max_p95_ns=5 * 10**9, log_end_ns=EPOCH_NS + 600 * 10**9)([cut_off, trace()])
    assert len(Verdict(Gates(None, None, 5 * 10**9, None, {}), statistics, None).breaches) == breaches


def going(seconds_ago=0):
    return just_now(logged_run("going", ending="started"), seconds_ago)


@pytest.mark.parametrize("command", [["stats"], ["show"], ["report", "--output", "-"]], ids=lambda c: c[0])
def test_settle_leaves_out_the_runs_in_flight_and_counts_them(tmp_path, command):
    records = logged_run("done") + logged_run("failed", ending="failed") + going()
    printed = run_here(*command, write_log(tmp_path / "a.log", records), "--settle", "10m").stdout
    assert "2 runs: 1 failed, 1 completed" in printed and "--settle left out 1 run still in flight" in printed


def test_a_killed_log_fails_its_gate_unless_its_runs_may_still_be_going(tmp_path):
    log = write_log(tmp_path / "a.log", logged_run("done") + going())
    assert "--settle" in stats(log, "--max-failure-rate", "0")["error"]
    live = stats(log, "--max-failure-rate", "0", "--settle", "10m")
    assert (live["exit_code"], live["runs_in_flight"]) == (0, 1)
    assert [row["run_id"] for row in read_rows(log, settle="10m")] == ["done"]
    # The file is new, as a copy would be, but its job logged nothing for an hour.
    write_log(log, logged_run("done") + going(seconds_ago=3600))
    dead = stats(log, "--max-failure-rate", "0", "--settle", "10m")
    assert (dead["exit_code"], dead["runs_in_flight"], "--settle" in dead["error"]) == (3, 0, False)


def test_a_message_names_the_worst_agents_and_counts_the_rest(tmp_path):
    records = [r for n in range(30) for r in logged_run(f"r{n}", took=100 + n, agentName=f"agent-{n}")]
    message = run_here("stats", "--max-p95", "1ms", write_log(tmp_path / "a.log", records)).stderr
    assert message.startswith('Error: "agent-29" has a p95 of 129 ms')
    assert message.endswith("; 20 more agents over --max-p95\n")
