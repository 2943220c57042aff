"""Coverage-guided fuzzing of everything from bytes to encoded spans and views. Findings go to build/fuzz."""

import sys
from pathlib import Path
from unittest.mock import patch
from zlib import crc32

import atheris
from msgspec.structs import replace

with atheris.instrument_imports(include=["agenttrace_export"]):
    from agenttrace_export.api.reading import read_traces
    from agenttrace_export.otlp.encode import Encoder, Envelope
    from agenttrace_export.read import archives, pieces
    from agenttrace_export.read.decoding import archive_of, compression_of, encoding_of
    from agenttrace_export.testing import decode_request
    from agenttrace_export.views.tree import tree_lines
    from tests.views.pages import PICKER

from tests.read.forms import FORMS
from tests.read.listening import Collector
from tests.read.test_archives import tarred, zipped
from tests.support import FIXTURES

WORK = Path("build/fuzz")
SEED_BYTES = 6000


def bare(spans):
    """On the wire, the origin stands around a span, and default extras are not told from none."""
    return {span.span_id: replace(span, extras=None, origin=None) for span in spans}


def check(data, log=WORK / "input.log"):
    log.write_bytes(data)
    traces, whole = [], True
    try:
        traces += read_traces(
            log, capture_content=len(data) % 4 > 0, max_content_bytes=300, openinference=True
        )
    except OSError as error:
        assert "could not be read to the end" in str(error)
        whole = False
    for trace in traces:
        # A root may name a parent in another service, so the tree is known by its walk.
        assert len({span.span_id for span in trace.spans}) == sum(1 for _ in trace.walk()) == len(trace.spans)
        parts = Encoder({}, 1 << 20).encode(trace, [])
        requests = [Envelope(origin, {}).request(spans) for origin, spans in parts]
        assert bare(span for each in requests for _, _, span in decode_request(each)) == bare(trace.spans)
        Encoder({}, 1000).encode(trace, [])
        assert all(line.plain.encode() for line in tree_lines(trace, 80))
    PICKER(traces)
    if whole:
        check_passes(data, log)


def check_passes(data, log):
    """Pieces, and passes from a bookmark, give the records of one read, or damage is reported."""
    if compression_of(data) or archive_of(data) or encoding_of(data) != "utf-8":
        return
    once = Collector().read(log)
    with patch.object(pieces, "PIECE_BYTES", len(data) // 3 + 1):
        divided = Collector().read(log)
    assert divided.records == once.records or (once.faults and divided.faults)
    log.write_bytes(start := data[: crc32(data) % (len(data) + 1)])
    if encoding_of(start) == "utf-8":
        passes = Collector().read(log, growing=True)
        log.write_bytes(data)
        passes.read(log)
        assert passes.records == once.records or (once.faults and passes.faults)


def write_seeds(corpus):
    seeds = [data[:SEED_BYTES] for data in FORMS.values()]
    small = {"events-a.log": FORMS["CRI"][:1200], "a.jsonl.gz": FORMS["gzip"][:300]}
    seeds += [zipped(small), tarred(small)[:SEED_BYTES], tarred({"a.zip": zipped(small)}, "gz")]
    for number, seed in enumerate(seeds):
        (corpus / f"form-{number}").write_bytes(seed)
    logs = sorted(path for pattern in ("*.log", "*.jsonl") for path in FIXTURES.rglob(pattern))
    for number, log in enumerate(logs):
        data = log.read_bytes()
        for start in range(0, min(len(data), 5 * SEED_BYTES), SEED_BYTES):
            (corpus / f"seed-{number}-{start}").write_bytes(data[start : start + SEED_BYTES])


if __name__ == "__main__":
    (WORK / "corpus").mkdir(parents=True, exist_ok=True)
    write_seeds(WORK / "corpus")
    # Else the fuzzer would spend its time on unpacking.
    archives.FREE_BYTES = 1 << 20
    limits = [f"-max_total_time={sys.argv[1]}", f"-max_len={SEED_BYTES}", "-timeout=10"]
    atheris.Setup([sys.argv[0], str(WORK / "corpus"), f"-artifact_prefix={WORK}/", *limits], check)
    atheris.Fuzz()
