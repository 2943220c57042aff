"""Logs in zip and tar archives."""

import gzip
import io
import json
import shutil
import tarfile
import zipfile
from random import Random

import pytest

from agenttrace_export import export
from agenttrace_export.read import archives, pieces
from tests.read.forms import FORMS, LINES, LOG, RECORDS, zstd
from tests.read.listening import Collector, recognised
from tests.read.wrapping import cri, joined
from tests.support import REACT, run


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(members, compression="", **options):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=f"w:{compression}", **options) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


MEMBERS = {
    "./tm-0/events-a.log.1.gz": gzip.compress(joined(LINES[:9])),
    "tm-0/conf/config.yaml": b"parallelism: 2\n",
    "__MACOSX/._agent.jsonl": b"\0\5\x16\7",
    "tm-0/events-a.log": joined(cri(LINES[9:20], 200)),
    "tm-1/" + "long/" * 30 + "events-ü.log": joined(LINES[20:]).decode().encode("utf-16"),
}
ARCHIVES = {
    "a.zip": zipped(MEMBERS),
    "stored.ZIP": zipped(MEMBERS, zipfile.ZIP_STORED),
    "a.tar": tarred(MEMBERS),
    "gnu.tgz": tarred(MEMBERS, "gz", format=tarfile.GNU_FORMAT),
    "a.tar.bz2": tarred(MEMBERS, "bz2"),
    "a.tar.xz": tarred(MEMBERS, "xz"),
    "a.tar.zst": zstd.compress(tarred(MEMBERS)),
    "tar-in.zip": zipped({"bundle.tar.gz": tarred(MEMBERS, "gz")}),
    "zip-in-tar-in.zip": zipped({"bundle.tar": tarred({"node.zip": zipped(MEMBERS)})}),
}


def export_of(path, data, **options):
    path.write_bytes(data)
    return export(path, dry_run=True, **options)


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_in_a_directory_gives_the_records_of_its_logs(tmp_path, name):
    (tmp_path / name).write_bytes(ARCHIVES[name])
    summary = export(tmp_path, dry_run=True)
    assert (summary.files_read, summary.records_read, summary.diagnostics) == (3, len(LINES), [])


@pytest.mark.parametrize("name", ["a.zip", "gnu.tgz"])
def test_an_archive_on_standard_input(name):
    summary = json.loads(run("export", "--dry-run", "--json", "-", input=ARCHIVES[name]).stdout)
    assert (summary["records_read"], summary["diagnostics"]) == (len(LINES), [])


@pytest.mark.parametrize("name", ["stored.ZIP", "a.tar"])
def test_a_large_archive_is_read_once(tmp_path, monkeypatch, name):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 5000)
    assert export_of(tmp_path / "any name", ARCHIVES[name], workers=1).records_read == len(LINES)


def test_a_diagnostic_names_the_member_and_its_line(tmp_path):
    inner = tarred({"./events-a.log": LOG, "./tm/events-b.log": LINES[0] + b"\njunk\n"})
    (diagnostic,) = export_of(path := tmp_path / "a.zip", zipped({"b.tar": inner})).diagnostics
    assert (diagnostic.file, diagnostic.line) == (f"{path}!b.tar!tm/events-b.log", 2)


def test_members_are_chosen_by_their_content_or_by_include(tmp_path):
    members = {
        "main/0.log": (b"banner" * 200 + b"\n") * 1000 + FORMS["CRI"],
        "sidecar/0.log": b"junk",
        "a.dump": LOG,
    }
    summary = export_of(tmp_path / "a.tar", tarred(members))
    assert (summary.records_read, summary.diagnostics) == (len(LINES), [])
    assert export_of(tmp_path / "a.tar", tarred(members), include="*.dump").records_read == 2 * len(LINES)
    without = export_of(tmp_path / "a.tar", tarred({"a.dump": LOG}))
    assert (without.exit_code, "a.tar!a.dump" in without.error) == (4, True)


def test_a_piped_zip_waits_in_the_spill_directory_and_a_full_one_is_named(tmp_path):
    data = zipped({"events-a.log": LOG, "photo.jpg": Random(0).randbytes(200_000)})
    done = run("export", "--dry-run", "--spill-dir", tmp_path, "-", input=data, largest_file=100_000)
    assert done.returncode == 1
    assert f"Error: cannot keep a copy of <stdin> in {tmp_path}" in done.stderr
    assert "--spill-dir" in done.stderr


def test_an_archive_of_other_things_in_a_directory_is_no_fault(tmp_path):
    (tmp_path / "code.zip").write_bytes(zipped({"agent.py": b"pass"}))
    summary = export([tmp_path, REACT], dry_run=True)
    assert (summary.files_read, summary.diagnostics) == (2, [])


TWO = {"events-a.log": LOG, "events-b.log": LOG}
SECOND_HEADER = 512 + -(-len(LOG) // 512) * 512


@pytest.mark.parametrize(
    ("data", "copies"),
    [
        (tarred(TWO)[:SECOND_HEADER], 1),
        (tarred(TWO)[: SECOND_HEADER + 100], 1),
        (tarred(TWO)[: SECOND_HEADER + 1000], 1),
        (tarred(TWO).replace(b"events-b", b"events-c"), 1),
        (tarred(TWO, "gz")[:-4], 2),
        (tarred(TWO) * 2, 2),
        (zipped(TWO)[:-30], 0),
        (zipped({"a.zip": zipped(TWO)[:-30], "events-c.log": LOG}), 1),
        (zipped(TWO, zipfile.ZIP_STORED).replace(b"ReAct", b"Wrong", 1), 1),
    ],
    ids=[
        "between members",
        "in a header",
        "in a member",
        "bad header",
        "in the checksum",
        "two archives",
        "no index",
        "inner archive",
        "bad checksum",
    ],
)
def test_a_damaged_archive_gives_what_it_holds_and_exit_1(tmp_path, data, copies):
    summary = export_of(tmp_path / "archive", data)
    assert (summary.exit_code, "UNREADABLE_FILE" in summary.diagnostic_counts) == (1, True)
    assert summary.records_read >= copies * len(LINES)


def test_an_encrypted_member_is_named(tmp_path):
    data = bytearray(zipped(TWO))
    data[data.index(b"PK\1\2") + 8] |= 1
    summary = export_of(tmp_path / "a.zip", data)
    assert "a.zip!events-a.log: the member is encrypted" in summary.error
    assert summary.records_read == len(LINES)


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: zipped({"events-a.log": data}),
        lambda data: tarred({"events-a.log": data}, "gz"),
        lambda data: tarred({"passed over": data}, "gz"),
        lambda data: zipped({"events-a.log.gz": gzip.compress(data)}),
        lambda data: zipped({"a.zip": zipped({f"events-{n}.log": data[:500_000] for n in range(40)})}),
    ],
    ids=["zip", "tar", "member that is passed over", "compressed member", "many members"],
)
def test_an_archive_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(archives, "FREE_BYTES", 1 << 20)
    summary = export_of(tmp_path / "archive", pack(bytes(10 << 20)))
    assert (summary.exit_code, summary.diagnostic_counts) == (1, {"UNREADABLE_FILE": 1})
    assert "limit of 300 times its size" in summary.error


def test_nesting_and_members_have_limits(tmp_path, monkeypatch):
    path = tmp_path / "archive"
    assert (
        "nested past the limit of 3"
        in export_of(path, zipped({"a.zip": ARCHIVES["zip-in-tar-in.zip"]})).error
    )
    assert "limit of 2 times" in export_of(path, gzip.compress(FORMS["gzip twice"])).error
    monkeypatch.setattr(archives, "MAX_MEMBERS", 4)
    assert "more members than the limit of 4" in export_of(path, ARCHIVES["a.tar"]).error


@pytest.mark.parametrize("pack", [zipped, tarred, lambda members: tarred(members, "xz")])
def test_an_archive_is_known_again_whole_or_not_at_all(tmp_path, pack):
    (path := tmp_path / "archive").write_bytes(pack(TWO))
    collector = Collector().read(path, growing=True)
    bookmark = collector.bookmark
    assert recognised(path, bookmark) == (0, False)
    assert collector.read(path).records == RECORDS * 2
    for change in ({"events-c.log": LOG}, {"events-b.log": LOG.replace(b"ReAct", b"Other", 1)}):
        path.write_bytes(pack(TWO | change))
        assert recognised(path, bookmark) is None


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_member_may_be_named_by_a_chain_of_urls(tmp_path, kind):
    (tmp_path / "events-a.log").write_bytes(LOG)
    archive = shutil.make_archive(tmp_path / "logs", kind, tmp_path, "events-a.log")
    summary = export(f"{kind}://events-a.log::{archive}", dry_run=True)
    assert (summary.records_read, summary.diagnostic_counts) == (len(LINES), {})
