"""Against a real OpenTelemetry Collector, which `make acceptance-collector` builds."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import trustme

from agenttrace_export import ExportFailedError, export
from agenttrace_export.delivery.sending import connect
from agenttrace_export.delivery.settings import resolve
from agenttrace_export.model.trace import KNOWS_IF_REMOTE, plain_extras
from agenttrace_export.otlp.encode import to_json
from agenttrace_export.testing import Receiver
from tests.acceptance.collector import FILE_FORMS, Collector
from tests.delivery.backends import PROFILES
from tests.delivery.conftest import route  # noqa: F401
from tests.otlp.spans import request_of, span_with, trace_of
from tests.support import (
    FLINK,
    REACT,
    ROOT,
    ids_of,
    read_spans,
    step,
    wait_until,
    write_copies,
    write_log,
)

LOGS = [FLINK / "failures", FLINK / "checkpoint-recovery", FLINK / "killed"]
PROTOCOLS = ["grpc", "http/protobuf", "http/json"]
# Its heap is always larger than this, so it refuses every request.
NO_MEMORY = {"check_interval": "10ms", "limit_mib": 2, "spike_limit_mib": 1}
LIMITS = {"grpc": {"max_recv_msg_size_mib": 1}, "http": {"max_request_body_size": 1 << 20}}


@pytest.fixture
def output(tmp_path):
    (tmp_path / "written").mkdir()
    return tmp_path / "written" / "traces.jsonl"


def assert_holds(output, logs, **options):
    """But for the sampled flag, which the stock exporters leave out, and the file receiver's attribute."""
    spans = read_spans(output, capture_content=True)
    for span in spans:
        span.attributes.pop("log.file.name", None)
        if span.extras == plain_extras(span, KNOWS_IF_REMOTE):
            span.extras = None
    assert spans == read_spans(logs, **options)


def large_log(path, spans=30, length=40_000):
    payload = {"errorMessage": "no luck " * (length // 8)}
    return write_log(path, [step("failed", f"e{n}", n, payload=payload) for n in range(spans)])


def recipe(page, component):
    """The settings that a page of the docs gives a component, but for its paths."""
    text = next((ROOT / "docs").rglob(page)).read_text("utf-8")
    lines = re.search(rf"^  {component}:\n((?:    .*\n)+)", text, re.M)[1]
    settings = dict(re.findall(r"(\w+): (\w+)$", lines, re.M))
    return {name: True if value == "true" else value for name, value in settings.items()}


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_every_route_leaves_the_spans_as_built(route, compression, output):  # noqa: F811
    with Collector(output) as collector:
        route.send(collector.endpoint(route.protocol), LOGS, compression=compression, capture_content=True)
    assert_holds(output, LOGS, capture_content=True)


def test_tls_with_a_client_certificate(route, output, tmp_path):  # noqa: F811
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        both := str(tmp_path / "pem")
    )
    tls = {"tls": {"cert_file": both, "key_file": both, "client_ca_file": ca}}
    with Collector(output, grpc=tls, http=tls) as collector:
        for scheme, options, hint in (
            ("https", {}, "--ca-file"),
            ("https", {"ca_file": ca}, "--client-cert"),
            ("http", {}, "https://|HTTPS server"),
        ):
            with pytest.raises(ExportFailedError, match=hint):
                route.send(collector.endpoint(route.protocol, scheme), retry_for=0, **options)
        route.send(collector.endpoint(route.protocol, "https"), ca_file=ca, client_cert=both)
    assert_holds(output, REACT)


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_requests_shrink_to_its_size_limit(protocol, compression, output, tmp_path):
    log = large_log(tmp_path / "log")
    with Collector(output, **LIMITS) as collector:
        export(log, protocol=protocol, endpoint=collector.endpoint(protocol), compression=compression)
    assert len(output.read_bytes().splitlines()) > 1
    assert_holds(output, log)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_our_largest_request_is_within_its_default_limit(protocol, output, tmp_path):
    log = large_log(tmp_path / "log", 1, 3_000_000)
    with Collector(output) as collector:
        export(log, protocol=protocol, endpoint=collector.endpoint(protocol))
    assert ids_of(read_spans(output)) == ids_of(read_spans(log))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_export_outwaits_the_memory_limiter(protocol, output):
    collector = Collector(output, limiter=NO_MEMORY)
    options = {"protocol": protocol, "endpoint": collector.endpoint(protocol)}
    with ThreadPoolExecutor() as threads:
        with collector:
            wait_until(lambda: "Refusing data" in collector.log)
            sending = threads.submit(export, REACT, retry_for=60, **options)
            with pytest.raises(ExportFailedError, match=r"high memory usage; we retry for at most 1 s"):
                export(REACT, retry_for=1, **options)
        collector.config["processors"] = {}
        with collector:
            assert sending.result().exit_code == 0
    assert_holds(output, REACT)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_restart_in_mid_export_loses_nothing_with_the_docs_recipe(protocol, output, tmp_path):
    log = write_copies(tmp_path / "log", 6)
    collector = Collector(output, file=recipe("otlp-input.md", "file"))
    options = {"protocol": protocol, "endpoint": collector.endpoint(protocol), "batch_size": 10}
    with ThreadPoolExecutor() as threads:
        with collector:
            sending = threads.submit(export, log, max_spans_per_second=150, **options)
            wait_until(lambda: output.stat().st_size)
        assert 0 < len(read_spans(output)) < len(read_spans(log))
        with collector:
            assert sending.result().exit_code == 0
    assert_holds(output, log)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("refusal", ["slow_down", "too_large"])
def test_the_profile_answers_as_the_collector_does(refusal, protocol, output):
    request = request_of(trace_of(span_with({"a": "x" * 2_000_000})), max_request_bytes=4 << 20)

    def answer(endpoint):
        with closing(connect(resolve({"protocol": protocol, "endpoint": endpoint}))) as transport:
            said = transport.send(to_json(request) if protocol == "http/json" else request)
        return re.sub(r"\d{4,}", "N", repr(said))

    with Collector(output, **LIMITS if refusal == "too_large" else {"limiter": NO_MEMORY}) as collector:
        wait_until(lambda: refusal == "too_large" or "Refusing data" in collector.log)
        real = answer(collector.endpoint(protocol))
    with Receiver(protocol, then=PROFILES["OpenTelemetry Collector"].answer(refusal, protocol)) as mock:
        assert answer(mock.endpoint) == real


def test_its_file_receiver_reads_our_output_to_the_longest_line(output, tmp_path):
    logs = [*LOGS, large_log(tmp_path / "log", 3, 1_200_000)]
    export(logs, output=(ours := tmp_path / "ours.jsonl"), capture_content=True)
    lines = ours.read_bytes().splitlines()
    assert max(map(len, lines)) > 1_030_000
    receivers = {"otlpjsonfile": {"include": [str(ours)], **recipe("backends.md", "otlpjsonfile")}}
    with Collector(output, receivers=receivers):
        wait_until(lambda: output.read_bytes().count(b"\n") == len(lines))
    assert_holds(output, ours, capture_content=True)


@pytest.mark.parametrize("form", FILE_FORMS)
def test_we_read_each_form_of_its_file_exporter_across_rotations(form, output, tmp_path):
    words = random.Random(1)
    log = write_log(
        tmp_path / "log",
        [
            step("failed", f"e{n}", n, payload={"errorMessage": words.randbytes(20_000).hex(" ")})
            for n in range(100)
        ],
    )
    settings, flags = FILE_FORMS[form]
    output = output.with_name(form.partition("/")[2])
    with Collector(output, file={**settings, "rotation": {"max_megabytes": 1}}, flags=flags) as collector:
        export(log, endpoint=collector.endpoint("grpc"), batch_size=3)
    assert len(list(output.parent.iterdir())) > 1
    assert_holds(output.parent, log)
