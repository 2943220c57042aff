"""`--metrics`: figures that agree with `stats`, count each run once, and hold nothing private."""

import json
import socket
import threading
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from agenttrace_export import ExportFailedError, follow
from agenttrace_export.api.following import follower as following
from agenttrace_export.testing import Fault, Receiver
from tests.state.growing import GrowingLog, finished_run, follower, open_run
from tests.support import (
    FIXTURES,
    FLINK,
    REACT,
    append_log,
    free_port,
    log_of,
    run,
    step,
    to,
    wait_until,
    write_log,
)


class Scraper:
    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}"

    def get(self, path):
        try:
            with urlopen(self._url + path, timeout=60) as answer:
                return answer.status, answer.read().decode()
        except HTTPError as error:
            with error:
                return error.code, ""

    def by(self, name, *labels):
        """The sums of a metric that are not zero, for each value of these labels."""
        sums = Counter()
        for family in text_string_to_metric_families(self.get("/metrics")[1]):
            for sample in family.samples:
                if sample.name == f"agenttrace_{name}":
                    sums["/".join(sample.labels[label] for label in labels)] += sample.value
        return dict(+sums)

    def total(self, name):
        return self.by(name).get("", 0)


@pytest.fixture
def watched(tmp_path):
    @contextmanager
    def watching(paths, receiver=None, **options):
        port = free_port()
        with (
            receiver or Receiver("http") as receiver,
            follower(receiver, paths, state=tmp_path / "state", metrics=port, **options) as passes,
        ):
            yield Scraper(port), passes

    return watching


@cache
def stats_of(log):
    return json.loads(run("stats", "--json", log).stdout)


@pytest.mark.parametrize(
    "log",
    [
        FLINK / "failures",
        FLINK / "killed",
        FLINK / "release-0.3.1-workflow",
        FIXTURES / "formats" / "recorder-v2.jsonl",
    ],
    ids=lambda path: path.name,
)
@pytest.mark.parametrize(
    "policy", [{}, {"sample": "10%", "drop_attribute": ["gen_ai.*"]}], ids=["all", "few"]
)
def test_runs_and_tokens_agree_with_stats(watched, log, policy):
    expected = stats_of(log)
    runs = expected["runs"]
    with watched(log, settle=0, **policy) as (scraper, passes):
        assert scraper.by("runs_total", "outcome") == +Counter(runs["outcomes"])
        assert scraper.total("run_duration_seconds_count") == runs["timed"]
        assert scraper.total("run_duration_seconds_sum") * 1000 == pytest.approx(
            runs["mean_ms"] * runs["timed"]
        )
        for label, rows in (("agent", expected["agents"]), ("model", expected["models"])):
            tokens = {
                f"{row['name']}/{kind}": row[f"{kind}_tokens"] for row in rows for kind in ("input", "output")
            }
            assert scraper.by("tokens_total", label, "type") == +Counter(tokens)
        assert scraper.total("spans_exported_total") == passes[0].spans_exported


def test_an_outage_counts_each_run_once_and_leaves_it_healthy(watched):
    receiver = Receiver("http", faults=[Fault.unavailable()] * 2)
    with watched(REACT, receiver, retry_for=0) as (scraper, passes):
        assert (scraper.total("runs_total"), scraper.get("/healthz")[0]) == (6, 200)
        assert scraper.total("unread_bytes") == sum(log.stat().st_size for log in REACT.glob("*.log"))
        assert (
            scraper.total("last_delivery_timestamp_seconds")
            == 0
            < scraper.total("last_record_timestamp_seconds")
        )
        wait_until(lambda: not passes[-1].error)
        names = "runs_total", "delivery_failures_total", "spans_exported_total", "unread_bytes"
        assert list(map(scraper.total, names)) == [6, 2, 74, 0]
        assert scraper.total("last_delivery_timestamp_seconds") > 0


def test_a_run_counts_when_it_is_ready_and_not_again_for_a_late_record(watched, log):
    write_log(log, [*finished_run("a", 0, 1000), *open_run("b", 1000)])
    with watched(log) as (scraper, _):
        assert (scraper.total("runs_total"), scraper.total("open_runs")) == (1, 1)
        append_log(log, [step("started", "more", 5, run="a"), step("finished", "more", 2000, run="a")])
        append_log(log, finished_run("b", 1000, 4000)[1:])
        wait_until(lambda: not scraper.total("open_runs"))
        assert scraper.by("runs_total", "outcome") == {"completed": 2}
        assert scraper.total("run_duration_seconds_sum") == 4
        buckets = scraper.by("run_duration_seconds_bucket", "le")
        assert (buckets["1.0"], buckets["2.5"], buckets["5.0"], "0.5" in buckets) == (1, 1, 2, False)
        assert scraper.by("diagnostics_total", "code") == {"LATE_RECORD": 1}


def test_rejected_spans_are_counted(watched):
    with watched(REACT, Receiver("http", then=Fault(reject=3))) as (scraper, _):
        assert (scraper.total("spans_rejected_total"), scraper.total("spans_exported_total")) == (3, 71)


def test_labels_are_bounded_and_hold_no_key_and_nothing_redacted(watched, log):
    named = [{"agentName": f"agent-{number}-card4111", "businessKey": "customer-7"} for number in range(130)]
    write_log(log, [each | names for at, names in enumerate(named) for each in finished_run(f"r{at}", 0, 1)])
    with watched(log, redact=[r"card\d+"]) as (scraper, _):
        agents, text = scraper.by("runs_total", "agent"), scraper.get("/metrics")[1]
    assert (len(agents), agents["(other)"], sum(agents.values())) == (101, 30, 130)
    assert "customer-7" not in text
    assert "card4111" not in text


def test_a_port_in_use_is_an_error_before_anything_is_sent(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, Receiver() as receiver:
        options = {"endpoint": receiver.endpoint, "state": tmp_path / "state"}
        with pytest.raises(ExportFailedError, match=r"cannot listen on 127\.0\.0\.1"):
            follow(REACT, metrics=taken.getsockname()[1], **options)
    assert receiver.requests == []


@pytest.mark.parametrize(
    ("flags", "words"), [(["--metrics", "9464"], "need --follow"), (["--follow", "--metrics", "x"], "PORT")]
)
def test_wrong_usage_is_refused(flags, words):
    with Receiver() as receiver:
        done = run("export", *to(receiver), *flags, "-", input=b"")
    assert (done.returncode, words in done.stderr) == (2, True)


def test_health_fails_while_the_loop_is_stuck(tmp_path, monkeypatch):
    scraper, stop, answers = Scraper(port := free_port()), threading.Event(), []

    def hold_up_the_loop(summary):
        with monkeypatch.context() as patch:
            for later in (time.time(), time.time() + 3600):
                patch.setattr(time, "time", lambda later=later: later)
                answers.append(scraper.get("/healthz")[0])
        stop.set()

    options = {"state": tmp_path / "state", "output": tmp_path / "out", "metrics": port}
    follow(REACT, stop=stop, on_pass=hold_up_the_loop, **options)
    assert answers[:2] == [200, 503]


def test_a_notice_about_the_log_counts_once_however_many_passes_find_it(watched, log):
    growing = GrowingLog(log.parent, log_of("release-0.3.1-overlap").read_bytes())
    growing.append(30_000)
    with watched(log, settle=0) as (scraper, passes):
        growing.append()
        wait_until(lambda: len(passes) > 1)
        assert scraper.by("diagnostics_total", "code")["TRACING_DISABLED"] == 1
    assert passes[-1].diagnostic_counts["TRACING_DISABLED"] == 1


def test_an_outage_shows_long_before_retry_for_is_over_and_the_receivers_wait_is_kept(watched):
    with watched(REACT, receiver := Receiver("http", then=Fault.unavailable(retry_after=200))) as (
        scraper,
        _,
    ):
        assert (scraper.total("delivery_failures_total"), scraper.total("runs_total")) == (1, 6)
        time.sleep(10 * following.POLL_SECONDS)
        assert len(receiver.requests) == 1


def test_a_restart_under_other_options_counts_no_run_again(log, tmp_path):
    counted = []
    with Receiver("http") as receiver:
        for number, options in enumerate([{"sample": "1%"}, {"capture_content": True}, {"sample": "1%"}]):
            append_log(log, finished_run(f"run-{number}", 0, 1))
            with follower(receiver, log, state=tmp_path / "state", metrics=(port := free_port()), **options):
                counted.append(Scraper(port).total("runs_total"))
    assert counted == [1, 1, 1]
