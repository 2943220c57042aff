"""Damage costs the damaged record only, and input past a limit is refused."""

import gzip
import json
import tracemalloc
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenttrace_export import assemble_traces, export
from agenttrace_export.model.options import InputOptions
from agenttrace_export.pipeline import spill
from agenttrace_export.read import pieces, reader, repair
from agenttrace_export.read.sources import Piece
from tests.read.listening import Collector, collect, source_of
from tests.read.wrapping import cri, docker, main_log
from tests.support import execution, log_of, read_spans, records_of, spans_in, step, write_log

RECORDS = records_of("checkpoint-recovery")
LINES = [json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in RECORDS]
PRETTY = [json.dumps(record, indent=2).encode() + b"\n" for record in RECORDS]


@pytest.mark.parametrize("texts", [LINES, PRETTY], ids=["lines", "pretty"])
@pytest.mark.parametrize(
    "after", [b"\n", b"", b"\0" * 5000, b"\0" * 9 + b"\n"], ids=["torn", "glued", "NULs", "NUL line"]
)
def test_a_record_torn_at_any_byte_costs_only_itself(texts, after):
    before, victim, rest = b"".join(texts[1:3]), texts[3], b"".join(texts[4:6])
    for cut in range(1, len(victim) - 1):
        found = collect(before + victim[:cut] + after + rest)
        assert found.records == RECORDS[1:3] + RECORDS[4:6], cut
        assert found.faults == [before.count(b"\n") + 1], cut


def test_a_torn_last_line_is_reported_with_its_place(tmp_path):
    (path := tmp_path / "log").write_bytes(b"".join(LINES)[:-50])
    (diagnostic,) = export(path, dry_run=True).diagnostics
    assert (diagnostic.code, diagnostic.file, diagnostic.line) == ("MALFORMED_RECORD", str(path), len(LINES))
    assert read_spans(path) == spans_in(assemble_traces(RECORDS[:-1]))


def test_nul_bytes_at_the_start_are_not_taken_for_an_encoding(tmp_path):
    (path := tmp_path / "log").write_bytes(b"\0" * 300 + b"".join(LINES))
    assert read_spans(path) == spans_in(assemble_traces(records_of("checkpoint-recovery")))
    assert export(path, dry_run=True).diagnostic_counts == {}


@pytest.mark.parametrize("kept", [104, 300])
def test_a_torn_record_in_the_main_log_is_reported(tmp_path, kept):
    lines = log_of("main-log").read_bytes().splitlines(keepends=True)
    victim = next(index for index, line in enumerate(lines) if b"_input_event" in line)
    lines[victim] = lines[victim][:kept]
    (path := tmp_path / "log").write_bytes(b"".join(lines))
    summary = export(path, dry_run=True)
    assert (summary.records_read, summary.diagnostic_counts) == (80, {"MALFORMED_RECORD": 1})


@given(st.sampled_from([LINES, PRETTY]), st.integers(), st.sampled_from([61, 4096, 1 << 18]))
def test_every_intact_record_survives_any_corruption(tmp_path_factory, texts, seed, block):
    random, texts = Random(seed), list(texts)
    victims = random.sample(range(len(texts)), random.randint(1, 12))
    for index in victims:
        start, end = sorted(random.randrange(len(texts[index]) + 1) for _ in range(2))
        junk = random.choice([b"", b"\0" * 40, b"\n", b'"', b"{", b"[", b"\\", random.randbytes(20)])
        texts[index] = texts[index][:start] + junk + random.choice([b"", texts[index][end:]])
    used = collect(b"".join(texts), block).records
    assert [
        record for index, record in enumerate(RECORDS) if index not in victims and record not in used
    ] == []
    (path := tmp_path_factory.mktemp("corrupt") / "log").write_bytes(b"".join(texts))
    assert export(path, dry_run=True, capture_content=True).records_read >= len(RECORDS) - len(victims)


def fault_in(piece, listener):
    for section in pieces.sections(piece, InputOptions(), ()):
        section.read(listener)
    return section.fault


def test_a_file_is_read_to_where_it_stood(tmp_path):
    (path := tmp_path / "log").write_bytes(b"".join(LINES[:10]))
    source = source_of(path)
    with path.open("ab") as file:
        file.write(b"".join(LINES[10:])[:-9])
    found = Collector()
    assert (fault_in(Piece(source, 0, source.size), found), found.records, found.faults) == (
        None,
        RECORDS[:10],
        [],
    )


@pytest.mark.parametrize("change", ["rotated", "shrank"])
def test_a_file_that_changes_under_us_is_not_passed_off_as_read(tmp_path, change):
    (path := tmp_path / "log").write_bytes(b"".join(LINES))
    source = source_of(path)
    if change == "rotated":
        path.rename(tmp_path / "log.1")
    path.write_bytes(LINES[0])
    assert change in fault_in(Piece(source, 0, source.size), Collector())


@pytest.mark.parametrize("refilled", [False, True], ids=["emptied", "emptied and written at the old offset"])
@pytest.mark.parametrize("moment", ["between pieces", "within a piece"])
@pytest.mark.parametrize("hole", [0, 5000], ids=["first time", "second time"])
def test_a_file_that_is_emptied_in_mid_read_is_a_fault(tmp_path, monkeypatch, refilled, moment, hole):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 300_000)
    (path := tmp_path / "log").write_bytes(data := bytes(hole) + b"".join(LINES) * 40)
    _, (second,), *_ = pieces.divide([source_of(path)])
    parts = pieces.sections(second, InputOptions(), ())
    section = next(parts) if moment == "within a piece" else None
    path.write_bytes(bytes(len(data)) + LINES[0] if refilled else b"")
    section = section or next(parts)
    section.read(Collector())
    assert "shrank" in section.fault


@pytest.mark.parametrize(
    ("damage", "faults"),
    [
        (b"\0" * 4096, [6]),
        (b'2026-03-01 00:00:00,000 INFO  org.apache.flink.Task [] - Source "orders" swi', []),
        (b'2026-03-01 00:00:00,000 INFO  org.apache.flink.Task [] - "' + b"x" * 9000 + b"\0" * 9, [6]),
        (b'\tat org.example.Job.run("Jo', []),
    ],
    ids=["NULs", "torn line", "long torn line and NULs", "torn stack trace"],
)
def test_a_record_after_damage_in_the_main_log_is_kept(damage, faults):
    lines = [line + b"\n" for line in main_log(line[:-1] for line in LINES[:6])]
    found = collect(b"".join([*lines[:5], damage, *lines[5:]]))
    assert (found.records, found.faults) == (RECORDS[:6], faults)


def test_a_too_deep_record_says_that_it_costs_the_rest_of_its_line(tmp_path):
    deep = b'{"timestamp":"","deep":%b%b}' % (b'[{"id":' * 50_000, b"0" + b"}]" * 50_000)
    (path := tmp_path / "log").write_bytes(b"".join([LINES[0][:-1], deep, *LINES[1:]]))
    summary = export(path, dry_run=True)
    assert summary.records_read == len(LINES) - 1
    assert "the rest of its line is skipped" in summary.diagnostics[0].message


@pytest.mark.parametrize(("limit", "counted", "exit_code"), [(5, 5, 0), (3, 3, 1), (0, 5, 0)])
@pytest.mark.parametrize("piece", [1 << 24, 900])
def test_a_file_has_one_budget_of_malformed_records(tmp_path, monkeypatch, limit, counted, exit_code, piece):
    monkeypatch.setattr("agenttrace_export.read.pieces.PIECE_BYTES", piece)
    (path := tmp_path / "log").write_bytes(
        b"".join(line + b'{"timestamp":\n' * (n % 6 == 5) for n, line in enumerate(LINES))
    )
    summary = export(path, dry_run=True, max_malformed=limit, workers=1)
    assert (summary.diagnostic_counts["MALFORMED_RECORD"], summary.exit_code) == (counted, exit_code)
    assert summary.records_read == (24 if exit_code else 30)
    assert [each.line for each in summary.diagnostics if each.code == "MALFORMED_RECORD"] == [
        7,
        14,
        21,
        28,
        35,
    ][:counted]


@pytest.mark.parametrize(
    "printed", [b"INFO:worker:beat", b"{'step': 1}", b"[1/9] done", b"  at Job.run", b"42"]
)
def test_a_programs_ordinary_output_does_not_count_toward_that_budget(tmp_path, printed):
    (path := tmp_path / "log").write_bytes(b"".join([*LINES[:9], (printed + b"\n") * 1500, *LINES[9:]]))
    summary = export(path, dry_run=True)
    assert (summary.exit_code, summary.records_read) == (0, len(LINES))


@pytest.mark.parametrize("wrap", [list, main_log, cri, docker])
@pytest.mark.parametrize(("start", "end"), [(0, 60), (200, 260), (200, -1), (200, None), (0, -1)])
def test_one_line_with_nul_bytes_is_one_lost_record(wrap, start, end):
    lines = [line + b"\n" for line in wrap(line[:-1] for line in LINES[:8])]
    hole = bytearray(lines[-3])
    hole[start:end] = bytes(len(hole[start:end]))
    found = collect(b"".join([*lines[:-3], hole, *lines[-2:]]))
    assert found.faults == [len(lines) - 2]
    assert [record for record in found.records if record != RECORDS[5]] == RECORDS[:5] + RECORDS[6:8]


def test_counts_are_exact_and_the_list_is_bounded(tmp_path):
    (path := tmp_path / "log").write_bytes(b"junk\n" * 5000 + b"".join(LINES))
    summary = export(path, dry_run=True, max_malformed=0)
    assert (summary.diagnostic_counts, len(summary.diagnostics)) == ({"MALFORMED_RECORD": 5000}, 100)


@pytest.mark.parametrize("opening", [b"", b'{"timestamp":"'])
def test_an_endless_line_in_an_archive_is_refused_in_bounded_memory(tmp_path, monkeypatch, opening):
    monkeypatch.setattr(reader, "MAX_RECORD_BYTES", 1 << 20)
    (path := tmp_path / "log").write_bytes(gzip.compress(opening + b"x" * (60 << 20) + b"".join(LINES)))
    tracemalloc.start()
    summary = export(path, dry_run=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (summary.records_read, summary.diagnostic_counts) == (len(LINES), {"MALFORMED_RECORD": 1})
    assert ("limit of 1 MiB" in summary.diagnostics[0].message) == bool(opening)
    assert peak < 12 << 20


def test_a_large_record_below_the_limit_is_kept(tmp_path):
    records = execution("a", 0, 1, payload={"note": "x" * (5 << 20)})
    assert export(write_log(tmp_path / "log", records), dry_run=True).records_read == 2


@pytest.mark.parametrize(("depth", "codes"), [(500, {}), (200_000, {"MALFORMED_RECORD": 1})])
def test_deep_nesting_costs_at_most_its_record(tmp_path, depth, codes):
    deep = LINES[0].replace(b'"input":{', b'"input":{"deep":' + b"[" * depth + b"]" * depth + b",")
    (path := tmp_path / "log").write_bytes(deep + b"".join(LINES[1:]))
    summary = export(path, dry_run=True, capture_content=True)
    assert (summary.spans_assembled, summary.diagnostic_counts) == (11, codes)


@pytest.mark.parametrize("unit", [b'{"timestamp":', b'{"timestamp":\n', b'{"timestamp":"x', b'{"id":[1,'])
def test_recovery_looks_at_each_byte_a_bounded_number_of_times(monkeypatch, unit):
    looked, decode = [], repair._DECODER.raw_decode

    def counting(window):
        try:
            return decode(window)
        except json.JSONDecodeError as error:
            looked.append(error.pos)
            raise

    monkeypatch.setattr(repair._DECODER, "raw_decode", counting)
    data = (unit * 400 + b"!\n") * 20
    assert collect(data + LINES[0]).records == RECORDS[:1]
    assert sum(looked) < 80 * len(data)


def test_a_run_past_the_limit_is_refused_and_the_rest_is_sent(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MAX_RUN_RECORDS", 50)
    records = [step("reused", f"e{n}", n, run="huge") for n in range(51)] + execution("a", 0, 1)
    summary = export(write_log(tmp_path / "log", records), dry_run=True)
    assert (summary.exit_code, summary.traces, summary.diagnostic_counts) == (1, 1, {"RUN_TOO_LARGE": 1})
    assert 'run "huge" has 51 records' in summary.error
