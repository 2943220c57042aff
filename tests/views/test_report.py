import pickle
import re
import shutil

from agenttrace_export.views.report import page as page_of
from agenttrace_export.views.shortlist import Shortlist
from tests.browser import opened
from tests.commands import run_here
from tests.stats.runs import span, trace
from tests.support import FIXTURES, FLINK, REACT, execution, log_of, run, step, write_log
from tests.views.hostile import write_hostile_log
from tests.views.pages import ABOUT, PICKER


def test_search_then_open_a_run_and_a_span(browser, report):
    with opened(browser, report(FLINK / "failures", REACT)) as page:
        assert page.locator(".run:visible").count() == 14
        page.get_by_label("Errors only").check()
        assert page.locator(".run:visible").count() == 7
        page.get_by_label("Search runs").fill("timeouterror CHAT")
        assert page.locator("#matches").inner_text() == "1 of 14 shown"
        page.locator(".run:visible > summary").click()
        message = page.locator(".run:visible dd.error")
        assert not message.is_visible()
        page.locator(".run:visible .span.failed > summary").click()
        assert message.inner_text() == "builtins.TimeoutError: model request timed out after 30s"


def test_the_keyboard_is_enough(browser, report):
    with opened(browser, report(FLINK / "failures")) as page:
        page.keyboard.type("/order-2007")
        for key in ("Tab", "Tab", "Enter", "Tab", "Enter"):
            page.keyboard.press(key)
        assert "624538ba-c7ce-4411-a872-79175443ee69" in page.locator(".span[open] dl").inner_text()


def test_it_follows_light_and_dark_and_fits_a_phone(browser, report):
    path, backgrounds = report(REACT), set()
    for scheme in ("light", "dark"):
        with opened(browser, path, color_scheme=scheme, viewport={"width": 390, "height": 800}) as page:
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert len(backgrounds) == 2


def test_hostile_text_is_inert(browser, report, tmp_path):
    path = report("--capture-content", write_hostile_log(tmp_path))
    # Without the page's own policy, so that only the escaping is under test.
    with opened(browser, path, bypass_csp=True) as page:
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        assert page.evaluate("[window.hit, document.images.length, document.scripts.length]") == [None, 0, 1]
        text = page.inner_text("body")
        assert "<script>window.hit=1</script>\"'{{7*7}}" in text
        assert "\x1b" not in text and "\u202e" not in text


def test_a_large_input_keeps_the_failed_and_the_slowest(report, tmp_path):
    records = [r for n in range(3000) for r in execution("a", 0, 10 + n, run=f"run-{n}-")]
    records += [step("started", "a", 0, run="quick-failure"), step("failed", "a", 1, run="quick-failure")]
    records += [r for n in range(5000) for r in execution(f"e{n}", 0, 9000, run="huge")]
    records += [step("started", "z", 8000, run="huge"), step("failed", "z", 8001, run="huge")]
    page = report(write_log(tmp_path / "a.log", records)).read_text("utf-8")
    assert {int(n) for n in re.findall(r">run-(\d+)-<", page)} == set(range(2751, 3000))
    assert "quick-failure" in page and "action z ✗" in page
    assert "keeps 251 of 3,002 runs" in page and "spans left out for size" in page


def test_the_page_stays_small_whatever_the_runs_hold(report, tmp_path):
    failure = {"errorMessage": "<&>" * 2000}
    records = [
        step("failed", f"e{n}", n, run=f"r{r}", payload=failure) for r in range(100) for n in range(20)
    ]
    path = report(write_log(tmp_path / "a.log", records))
    assert path.stat().st_size < 5_000_000
    assert "To stay small" in path.read_text("utf-8")


def test_content_stays_out_unless_asked_for(report):
    assert "kettle" not in report(REACT).read_text("utf-8")
    assert "kettle" in report("--capture-content", REACT).read_text("utf-8")


def test_it_never_replaces_an_input_or_leaves_a_part(tmp_path):
    log = shutil.copy(log_of("python-react"), tmp_path / "a.log")
    assert run_here("report", "--output", log, log).returncode == 2
    assert run_here("report", "--output", tmp_path / "no" / "r.html", log).returncode == 1
    assert run("report", "--output", tmp_path / "r.html", FLINK / "killed" / "expected.json").returncode == 4
    assert list(tmp_path.iterdir()) == [log]


def test_the_page_is_the_same_however_the_work_is_shared_out():
    def one(number):
        error = {"error.type": f"E{number % 600}"}
        failure = span("s", error, start=number * 7 % 601, end=700, status_code="ERROR")
        return trace(span("root", end=700 + number % 50), failure, name=f"t{number}", outcome="failed")

    def written(traces, size, ahead):
        shortlist, pending = Shortlist(PICKER), []
        for start in range(0, len(traces), size):
            picker = shortlist.picker()
            pending.append((picker, pickle.dumps(picker), traces[start : start + size]))
            while pending and (len(pending) >= ahead or start + size >= len(traces)):
                picker, as_made, part = pending.pop(0)
                assert pickle.dumps(picker) == as_made
                shortlist.add(picker(iter(part)))
        return page_of(shortlist, ABOUT, None)

    traces = [one(number) for number in range(900)]
    assert written(traces, 900, 1) == written(traces[::-1], 100, 3)


def test_the_page_has_the_comparison_and_the_groups(browser, report):
    baseline = FIXTURES / "baselines" / "format-1" / "python-react.json"
    with opened(browser, report(FLINK / "failures", "--baseline", baseline, "--by", "key")) as page:
        row = page.get_by_label("Against the baseline").locator("tbody tr").first
        assert row.locator("td").all_inner_texts() == [
            "all runs: failure rate",
            "0%",
            "12.5%",
            "up from 0",
            "worse",
        ]
        assert page.get_by_label("Key", exact=True).locator("tbody tr").count() == 8


def test_it_never_replaces_its_baseline(tmp_path):
    baseline = shutil.copy(FIXTURES / "baselines" / "format-1" / "killed.json", tmp_path)
    assert run_here("report", "--output", baseline, "--baseline", baseline, REACT).returncode == 2


def test_on_a_phone_the_cells_of_a_table_stand_apart(browser, report):
    path = report(FLINK / "failures", "--by", "key", "--price", "*=2.5,10")
    with opened(browser, path, viewport={"width": 390, "height": 800}) as page:
        gap = "(e) => e.getBoundingClientRect().left - e.previousElementSibling.getBoundingClientRect().right"
        assert min(page.locator(".numbers td:nth-child(n + 3)").evaluate_all(f"all => all.map({gap})")) >= 4
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
