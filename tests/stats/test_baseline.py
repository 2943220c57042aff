import json

import pytest

from agenttrace_export.stats.baseline import MEASURES, read_baseline
from tests.commands import run_here
from tests.stats.runs import logged_run, stats
from tests.support import FIXTURES, FLINK, REACT, execution, step, write_log

SAVED = FIXTURES / "baselines"
PRICE = "--price", "*=1,10"


def write_runs(path, number=4, last=None, **fields):
    runs = [logged_run(f"r{n}", **fields | (last or {} if n == number - 1 else {})) for n in range(number)]
    return write_log(path, [record for records in runs for record in records])


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baseline")
    saved = run_here("stats", "--json", *PRICE, write_runs(folder / "a.log")).stdout
    (folder / "main.json").write_text(saved, "utf-8")
    return folder / "main.json"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"number": 12}, []),
        ({"took": 120, "tokens": (1200, 120), "tool_took": 12}, []),
        ({"took": 50, "tokens": (1, 1), "tool_took": 1}, []),
        (
            {"last": {"took": 121}},
            ["p95 of all runs went from 100 ms to 121 ms (+21.0%)", 'p95 of action "act"'],
        ),
        ({"tool_took": 19}, []),
        ({"tool_took": 20}, ['p50 of tool "find" went from 10 ms to 20 ms', 'p95 of tool "find"']),
        (
            {"tokens": (1000, 200)},
            ["cost per run of all runs went from $0.002 to $0.003", 'cost per run of model "m"'],
        ),
        (
            {"tokens": (1400, 10)},
            ["tokens per run of all runs went from 1,100 to 1,410", 'tokens per run of model "m"'],
        ),
        (
            {"last": {"ending": "failed"}},
            [
                "failure rate of all runs went from 0% to 25.0%",
                "error rate of all runs",
                'error rate of action "act"',
            ],
        ),
        ({"last": {"ending": "started"}}, ["failure rate of all runs went from 0% to 25.0%"]),
    ],
)
def test_the_gate_names_what_got_worse_and_nothing_else(baseline, tmp_path, change, named):
    log = write_runs(tmp_path / "a.log", **change)
    done = run_here("stats", "-q", log, *PRICE, "--baseline", baseline, "--max-regression", "20%")
    assert (done.returncode, done.stderr.count(" from ")) == (3 if named else 0, len(named))
    assert all(words in done.stderr for words in named)
    assert "Against the baseline" in done.stdout


def test_without_the_gate_it_only_compares(baseline, tmp_path):
    found = stats(write_runs(tmp_path / "a.log", took=300, model="new"), "--baseline", baseline)
    changes = {
        change["measure"]: change for change in found["comparison"]["changes"] if change["kind"] == "runs"
    }
    assert (found["exit_code"], changes["p50_ms"]["growth"], changes["cost_usd_per_run"]["after"]) == (
        0,
        2,
        None,
    )
    assert found["comparison"]["added"] == [{"kind": "models", "name": "new"}]
    assert 'Only in the baseline: model "m".' in found["notes"]


def test_a_limit_may_pass_100_percent_but_needs_its_sign(baseline, tmp_path):
    log = write_runs(tmp_path / "a.log", took=250)
    codes = {"150%": 0, "149.5%": 3, "0.2": 3, "20": 2}
    for limit, code in codes.items():
        assert (
            run_here("stats", log, *PRICE, "--baseline", baseline, "--max-regression", limit).returncode
            == code
        )
    assert run_here("stats", log, "--max-regression", "20%").returncode == 2


def test_a_model_that_gains_a_price_is_no_regression(tmp_path):
    log = write_runs(tmp_path / "a.log", last={"model": "other"})
    (saved := tmp_path / "b.json").write_text(json.dumps(stats(log, "--price", "other=1,1")))
    done = run_here("stats", log, "--price", "*=1,1", "--baseline", saved, "--max-regression", "0%")
    assert (done.returncode, "could not judge cost per run" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    ("last", "measures", "code"),
    [
        ({"model": "new"}, {"cost_usd_per_run"}, 3),
        ({"tokens": None}, {"cost_usd_per_run", "tokens_per_run"}, 0),
    ],
)
def test_a_partial_sum_is_no_improvement_and_a_model_with_no_price_fails_the_gate(
    baseline, tmp_path, last, measures, code
):
    log = write_runs(tmp_path / "a.log", last=last)
    flags = log, "--price", "m=1,10", "--baseline", baseline, "--max-regression", "20%"
    found = stats(*flags)
    overall = [change for change in found["comparison"]["changes"] if change["kind"] == "runs"]
    assert {change["measure"] for change in overall if change["growth"] is None} == measures
    assert (found["exit_code"], len(found["gates_unmeasured"])) == (code, len(measures))
    assert "could not judge cost per run" in found["gates_unmeasured"][-1]
    [row] = [line for line in run_here("stats", *flags).stdout.splitlines() if "all runs: cost" in line]
    assert "≥$0.0015" in row and "%" not in row


@pytest.mark.parametrize(("limit", "code", "warnings"), [("20%", 3, 0), ("400%", 3, 1)])
def test_a_partial_sum_that_is_over_the_limit_is_a_regression(baseline, tmp_path, limit, code, warnings):
    log = write_runs(tmp_path / "a.log", last={"model": "new"})
    found = stats(log, "--price", "m=2,20", "--baseline", baseline, "--max-regression", limit)
    assert (found["exit_code"], len(found["gates_unmeasured"])) == (code, warnings)
    assert warnings or "to ≥$0.003 (≥+50.0%)" in found["error"]


HIDING = FIXTURES / "jobs" / "python-ignored"


def resaved(path, found, factor=1, **fields):
    """A baseline like `found`, with `factor` times its model calls, tokens and cost, and these fields."""
    for row in (found["runs"], *found["agents"], *found["models"]):
        for name in ("model_calls", "model_calls_with_usage", "total_tokens", "cost_usd"):
            row[name] = type(row[name])(row[name] * factor)
        row |= fields
    path.write_text(json.dumps(found))
    return path


def overall_row(printed, figure):
    [row] = [line for line in printed.splitlines() if line.startswith(f"all runs: {figure} per run")]
    return row.partition(" per run")[2].split()


@pytest.mark.parametrize("baseline_hides", [False, True])
@pytest.mark.parametrize("factor", [1, 2])
def test_a_log_that_may_hide_calls_shows_no_improvement_and_warns(tmp_path, factor, baseline_hides):
    saved = resaved(
        tmp_path / "b.json", stats(HIDING, *PRICE), factor, model_calls_may_be_missing=baseline_hides
    )
    flags = HIDING, *PRICE, "--baseline", saved
    done = run_here("stats", *flags, "--max-regression", "20%")
    assert (done.returncode, done.stderr.count("per run: model calls may be missing")) == (0, 3)
    before, *rest = overall_row(done.stdout, "model calls")
    assert (before.startswith("≥"), rest) == (baseline_hides, ["≥1.33", "-"])
    page = run_here("report", "--output", "-", *flags).stdout
    assert "<td>≥1.33</td>" in page and 'class="better"' not in page


@pytest.mark.parametrize(
    ("baseline_hides", "told"),
    [(False, "from 0.67 to ≥1.33 (≥+100.0%)"), (True, "from ≥0.67 to ≥1.33 (+100.0%)")],
)
def test_a_lower_bound_of_calls_that_is_over_the_limit_is_a_regression(tmp_path, baseline_hides, told):
    saved = resaved(
        tmp_path / "b.json", stats(HIDING, *PRICE), 0.5, model_calls_may_be_missing=baseline_hides
    )
    assert f"model calls per run of all runs went {told}" in gate(saved, HIDING, "calls=20%")["error"]


@pytest.mark.parametrize("stored", ["format-2", "format-3"])
@pytest.mark.parametrize(
    ("factor", "limit", "code", "unjudged"),
    [(0.5, "20%", 0, 3), (0.5, "calls=20%", 3, 1), (0.5, "calls=100%", 0, 0), (2, "0%", 0, 0)],
)
def test_a_baseline_that_may_hide_calls_shows_no_regression(tmp_path, stored, factor, limit, code, unjudged):
    found = json.loads((SAVED / stored / "failures.json").read_bytes())
    saved = resaved(tmp_path / "b.json", found, factor, model_calls_may_be_missing=True)
    done = run_here("stats", FLINK / "failures", *PRICE, "--baseline", saved, "--max-regression", limit)
    assert (done.returncode, " went from " in done.stderr) == (code, False)
    assert done.stderr.count("in the baseline, model calls may be missing") == unjudged
    expected = ["≥1", "2", "-"] if factor < 1 else ["≥4", "2", "≤-50.0%", "better"]
    assert overall_row(done.stdout, "model calls") == expected


@pytest.mark.parametrize(("tokens", "code", "unjudged"), [((1000, 100), 0, 2), ((2000, 200), 3, 0)])
def test_token_counts_that_the_baseline_lacked_explain_a_rise_of_their_own_size(
    tmp_path, tokens, code, unjudged
):
    saved = resaved(tmp_path / "b.json", stats(write_runs(tmp_path / "a.log", last={"tokens": None}), *PRICE))
    found = gate(saved, write_runs(tmp_path / "a.log", tokens=tokens), "20%")
    assert (found["exit_code"], len(found["gates_unmeasured"])) == (code, unjudged)
    assert unjudged or "tokens per run of all runs went from ≥825 to 2,200" in found["error"]


def test_names_that_a_baseline_has_no_room_for_are_said_to_go_unjudged(tmp_path):
    log = write_log(
        tmp_path / "a.log", [r for n in range(1001) for r in execution(f"t{n}", 0, 1, kind="tool")]
    )
    (saved := tmp_path / "b.json").write_text(json.dumps(stats(log)))
    done = run_here("stats", "-q", log, "--baseline", saved, "--max-regression", "0%")
    assert (done.returncode, "could not judge tools beyond the 1,000" in done.stderr) == (0, True)


def test_an_empty_selection_fails_the_gate(baseline):
    done = run_here("stats", REACT, "--agent", "nobody", "--baseline", baseline, "--max-regression", "0%")
    assert (done.returncode, "--max-regression had nothing to measure" in done.stderr) == (3, True)


@pytest.mark.parametrize("name", ["python-react", "failures", "killed"])
def test_a_log_is_no_worse_than_its_baseline_of_format_1(name):
    found = stats(
        FLINK / name, "--baseline", SAVED / "format-1" / f"{name}.json", "--max-regression", "0%", *PRICE
    )
    growths = [change["growth"] for change in found["comparison"]["changes"]]
    assert (found["exit_code"], set(growths), growths.count(0) > 5) == (0, {0, None}, True)
    assert "has no outcomes or cost" in found["notes"][-1]


def test_a_baseline_of_format_1_can_fail_a_log():
    flags = "--baseline", SAVED / "format-1" / "python-react.json", "--max-regression", "20%"
    done = run_here("stats", FLINK / "killed", *flags)
    assert (done.returncode, "failure rate of all runs went from 0% to 40.0%" in done.stderr) == (3, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_baseline_as_powershell_and_editors_save_it(baseline, tmp_path, encoding):
    pretty = json.dumps(json.loads(baseline.read_bytes()), indent=2).replace("\n", "\r\n") + "\r\n"
    (saved := tmp_path / "b.json").write_bytes(pretty.encode(encoding))
    assert read_baseline(saved) == read_baseline(baseline)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", "it is empty"),
        ("6 runs: 6 completed\n", "not the standard output of stats --json"),
        ('{"traces": 6}', "missing required field `runs`"),
        ('{"format_version": 4}', "saved by a later agenttrace-export"),
        ('{"format_version": "x"}', "not the standard output of stats --json"),
    ],
)
def test_a_baseline_that_is_none_is_refused_before_the_log_is_read(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "b.json").write_text(text)
    done = run_here("stats", REACT, "--baseline", tmp_path / "b.json")
    assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)


@pytest.mark.parametrize("saved", ["format-2/failures", "format-2/killed", "format-3/failures"])
def test_every_figure_of_a_stored_baseline_is_read(saved):
    found = stats(
        FLINK / saved.partition("/")[2],
        "--baseline",
        SAVED / f"{saved}.json",
        "--max-regression",
        "0%",
        *PRICE,
    )
    overall = {c["measure"]: c["growth"] for c in found["comparison"]["changes"] if c["kind"] == "runs"}
    assert (found["exit_code"], found["gates_unmeasured"], found["comparison"]["added"]) == (0, [], [])
    assert overall == dict.fromkeys(MEASURES, 0)


def test_todays_format_has_a_stored_baseline_with_the_same_keys():
    found = stats(FLINK / "failures", *PRICE)
    stored = json.loads((SAVED / f"format-{found['format_version']}" / "failures.json").read_bytes())
    assert stored.keys() <= found.keys() and stored["runs"].keys() <= found["runs"].keys()


def gate(baseline, log, *limits):
    return stats(log, *PRICE, "--baseline", baseline, *(f"--max-regression={limit}" for limit in limits))


@pytest.mark.parametrize(
    ("limits", "code"),
    [
        (["latency=50%"], 3),
        (["LATENCY=150%"], 0),
        (["failures=0%", "errors=0%", "tokens=0%", "cost=0%", "calls=0%"], 0),
        (["10%", "latency=150%"], 0),
        (["latency=50%", "500%"], 3),
    ],
)
def test_each_measure_can_have_its_own_limit(baseline, tmp_path, limits, code):
    assert gate(baseline, write_runs(tmp_path / "a.log", took=200), *limits)["exit_code"] == code


def test_an_unknown_measure_is_refused_and_one_that_cannot_be_measured_fails(tmp_path):
    log = write_runs(tmp_path / "a.log")
    (saved := tmp_path / "b.json").write_text(json.dumps(stats(log)))
    done = run_here("stats", log, "--baseline", saved, "--max-regression", "speed=5%")
    assert (done.returncode, "use failures, errors, latency" in done.stderr) == (2, True)
    assert "cost per run: the baseline has no value" in gate(saved, log, "cost=5%")["error"]
    assert "this input has no value" in gate(saved, write_runs(log, tokens=None), "5%")["error"]


@pytest.mark.parametrize(("tool_took", "calls", "code"), [(4, 1, 0), (150, 1, 0), (300, 1, 3), (12, 30, 3)])
def test_latency_counts_only_where_it_matters_to_a_run(tmp_path, tool_took, calls, code):
    def write(took):
        records = execution("act", 0, 4000)
        records += [
            r
            for n in range(calls)
            for r in execution(f"t{n}", 0, took, kind="tool", entityName="t", parent="act")
        ]
        return write_log(tmp_path / "a.log", records)

    (saved := tmp_path / "b.json").write_text(json.dumps(stats(write(2))))
    assert gate(saved, write(tool_took), "20%")["exit_code"] == code


def with_extra(path, kind, ending, **fields):
    records = []
    for name in ("r0", "r1", "r2", "r3"):
        shared = {"kind": kind, "run": name, "parent": "act", **fields}
        records += [
            *logged_run(name),
            step("started", "extra", 20, **shared),
            step(ending, "extra", 25, **shared),
        ]
    return write_log(path, records)


@pytest.mark.parametrize("kind", ["tool", "action"])
def test_a_new_tool_or_action_is_a_regression_only_if_it_fails(baseline, tmp_path, kind):
    assert gate(baseline, with_extra(tmp_path / "a.log", kind, "finished"), "20%")["exit_code"] == 0
    error = gate(baseline, with_extra(tmp_path / "a.log", kind, "failed"), "errors=20%")["error"]
    assert f'new {kind} "extra" fails in 100% of its calls' in error and "error rate of all runs" in error


def test_more_calls_per_run_are_a_regression(baseline, tmp_path):
    log = with_extra(tmp_path / "a.log", "llm", "finished", entityMetadata={"model": "m"})
    assert gate(baseline, log, "calls=20%")["error"].startswith(
        "model calls per run of all runs went from 1 to 2"
    )


@pytest.mark.parametrize(("calls", "code"), [(2, 0), (3, 3)])
def test_a_rare_tool_is_no_regression_until_one_run_in_twenty_calls_it_more(tmp_path, calls, code):
    def write(calls):
        records = [r for n in range(30) for r in logged_run(f"r{n}")]
        records += [r for n in range(calls) for r in execution("rare", 1, 2, kind="tool", run=f"r{n}")]
        return write_log(tmp_path / "a.log", records)

    (saved := tmp_path / "b.json").write_text(json.dumps(stats(write(1))))
    assert gate(saved, write(calls), "calls=20%")["exit_code"] == code


def test_the_message_leads_with_the_worst_change(baseline, tmp_path):
    error = gate(baseline, write_runs(tmp_path / "a.log", took=130, tool_took=90), "20%")["error"]
    assert error.startswith(
        'p50 of tool "find" went from 10 ms to 90 ms (+800.0%), over --max-regression. Also'
    )
