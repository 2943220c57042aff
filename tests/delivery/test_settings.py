"""Flags, variables, TLS, proxies and secrets."""

import base64
import socket
import socketserver
import ssl
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agenttrace_export import ExportFailedError, export
from agenttrace_export.delivery.settings import resolve
from agenttrace_export.state.ledger import destination_of
from agenttrace_export.testing import Fault, Receiver, _pump
from tests.support import REACT, REACT_SPANS, closed_port, run, send, to

GENERAL, TRACES = "OTEL_EXPORTER_OTLP_", "OTEL_EXPORTER_OTLP_TRACES_"


@pytest.mark.parametrize(
    ("options", "variables", "url"),
    [
        ({}, {}, "http://localhost:4317"),
        ({"protocol": "HTTP"}, {GENERAL + "ENDPOINT": " "}, "http://localhost:4318/v1/traces"),
        (
            {"protocol": "http", "endpoint": "https://h/"},
            {TRACES + "ENDPOINT": "http://t"},
            "https://h/v1/traces",
        ),
        ({"protocol": "http", "endpoint": "https://h/otel?a=1"}, {}, "https://h/otel?a=1"),
        ({"protocol": "http", "endpoint": "localhost:9"}, {}, "http://localhost:9/v1/traces"),
        (
            {},
            {GENERAL + "PROTOCOL": "http/protobuf", GENERAL + "ENDPOINT": "http://g/api/"},
            "http://g/api/v1/traces",
        ),
        (
            {"protocol": "http"},
            {GENERAL + "ENDPOINT": "http://g", TRACES + "ENDPOINT": "http://t"},
            "http://t/",
        ),
        ({"endpoint": "h:4317"}, {}, "https://h:4317"),
        ({"endpoint": "[::1]:4317"}, {GENERAL + "INSECURE": "True"}, "http://[::1]:4317"),
        ({"endpoint": "https://h:1"}, {GENERAL + "INSECURE": "true"}, "https://h:1"),
    ],
)
def test_the_endpoint_follows_the_precedence_and_path_rules(options, variables, url, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert resolve(options).url == url


def test_the_timeout_variable_is_in_milliseconds(monkeypatch):
    monkeypatch.setenv(GENERAL + "TIMEOUT", "2500")
    monkeypatch.setenv(TRACES + "TIMEOUT", "")
    assert (resolve({}).timeout, resolve({"timeout": 7}).timeout) == (2.5, 7)


@pytest.mark.parametrize(
    "options",
    [
        {"protocol": "smoke"},
        {"sdk_exporter": True, "protocol": "http/json"},
        {"endpoint": ""},
        {"endpoint": "ftp://h"},
        {"endpoint": "http://user:hunter2@h:port"},
        {"headers": ["Authorization: Bearer hunter2"]},
        {"headers": ["Authorization: Basic hunter2=="]},
        {"headers": {"a": "hunter2\r\nb: c"}},
        {"timeout": "soon"},
        {"max_spans_per_second": 0},
        {"max_spans_per_second": float("nan")},
        {"max_request_bytes": 10},
        {"compression": "zip"},
        {"ca_file": "no such file", "endpoint": "https://h"},
        {"ca_file": __file__, "endpoint": "http://user:hunter2@h"},
    ],
    ids=str,
)
def test_a_flag_that_cannot_work_is_refused_by_name_and_without_its_secret(options):
    flag = "--" + next(iter(options)).replace("_", "-").removesuffix("s")
    with pytest.raises(ValueError, match=flag) as raised:
        resolve(options)
    assert "hunter2" not in str(raised.value)


def test_a_timeout_of_zero_is_no_limit(protocol, monkeypatch):
    monkeypatch.setenv(GENERAL + "TIMEOUT", "0")
    assert (
        resolve({}).timeout == resolve({"timeout": 0}).timeout == resolve({"timeout": "99d"}).timeout > 86400
    )
    with Receiver(protocol) as receiver:
        assert (
            send(receiver).spans_exported == send(receiver, sdk_exporter=True).spans_exported == REACT_SPANS
        )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (GENERAL + "PROTOCOL", "smoke"),
        (TRACES + "COMPRESSION", "zstd"),
        (GENERAL + "INSECURE", "yes"),
        (TRACES + "TIMEOUT", "10s"),
        (GENERAL + "TIMEOUT", "-1"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "4k"),
        ("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "-1"),
        ("OTEL_RESOURCE_ATTRIBUTES", "env=ci,oops"),
    ],
)
def test_a_variable_with_an_unknown_value_is_named_and_ignored(name, value, monkeypatch):
    unset = resolve({})
    monkeypatch.setenv(name, value)
    settings = resolve({})
    assert [notice.partition(":")[0] for notice in settings.notices] == [f"{name} is ignored"]
    assert replace(settings, notices=()) == unset


def test_an_ignored_variable_gives_way_to_the_general_one(monkeypatch):
    monkeypatch.setenv(TRACES + "PROTOCOL", "smoke")
    monkeypatch.setenv(GENERAL + "PROTOCOL", "HTTP/JSON")
    assert resolve({}).protocol == "http/json"


def test_the_limit_for_span_attributes_beats_the_general_one(monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "4095")
    assert resolve({}).max_value_length == 4095
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "0")
    assert resolve({}).max_value_length == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (TRACES + "ENDPOINT", "ftp://me:hunter2@h"),
        (TRACES + "HEADERS", "Authorization: hunter2"),
        (GENERAL + "HEADERS", "a=hunter2%0A"),
        (GENERAL + "CERTIFICATE", "no such file"),
        (TRACES + "CLIENT_CERTIFICATE", "no such file"),
    ],
)
def test_a_variable_that_cannot_be_ignored_stops_only_a_command_that_sends(
    name, value, monkeypatch, tmp_path
):
    monkeypatch.setenv(GENERAL + "ENDPOINT", "https://h")
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=name) as raised:
        resolve({})
    assert "hunter2" not in f"{raised.value} {resolve({}, sends=False).notices}"
    assert export(REACT, dry_run=True).spans_assembled == REACT_SPANS
    assert export(REACT, output=tmp_path / "out").spans_exported == REACT_SPANS
    assert export(REACT, span_exporter=InMemorySpanExporter()).spans_exported == REACT_SPANS


def test_a_dry_run_needs_neither_the_certificate_nor_the_endpoint_that_ci_keeps_secret():
    assert run("export", "--dry-run", "--endpoint", "", "--ca-file", "absent.pem", REACT).returncode == 0


def test_a_certificate_variable_does_not_stop_a_plain_endpoint(receiver, monkeypatch):
    monkeypatch.setenv(GENERAL + "CERTIFICATE", "no such file")
    assert send(receiver).spans_exported == REACT_SPANS


@pytest.mark.parametrize("use", [{}, {"sends": False}, {"sends": False, "writes_lines": True}], ids=str)
@pytest.mark.parametrize(
    ("options", "variables", "digest"),
    [
        ({}, {}, "6fff6f2a3e0bb9e2"),
        ({"protocol": "http"}, {}, "a091ada7533b9fbb"),
        (
            {"endpoint": "h:4317", "headers": ["X-Scope-OrgID=a", "api-key=k"]},
            {GENERAL + "INSECURE": "true"},
            "5781425ff7782f5e",
        ),
        (
            {"protocol": "http", "endpoint": "https://me:pw@H/otel?key=1"},
            {GENERAL + "HEADERS": "X-Project=a%20b"},
            "f9879bc47980c8b5",
        ),
        (
            {},
            {GENERAL + "PROTOCOL": "http/protobuf", GENERAL + "ENDPOINT": "http://g/api/"},
            "049a381563586a75",
        ),
        ({"protocol": "http"}, {TRACES + "ENDPOINT": "http://t"}, "1f3e3496d5509bac"),
        ({}, {"OTEL_RESOURCE_ATTRIBUTES": "openinference.project.name=support"}, "f4f263c99a521f63"),
    ],
)
def test_a_destination_is_known_as_the_first_release_knew_it(options, variables, digest, use, monkeypatch):
    """The digests are that release's. With another, its ledgers would send everything again."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = resolve(options, **use)
    assert destination_of(settings.ledger_url, settings).hex() == digest


def test_variables_reach_the_wire_and_flags_beat_them(receiver):
    variables = {
        GENERAL + "ENDPOINT": receiver.endpoint,
        GENERAL + "PROTOCOL": receiver.protocol,
        GENERAL + "HEADERS": "X-Team=a%2Cb%20c,Authorization=old",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=lowest,env=dev,region=eu",
        "OTEL_SERVICE_NAME": "shop",
    }
    flags = ["--header", "Authorization=Basic YTpiYw==", "--resource-attribute", "env=prod"]
    assert run("export", *flags, REACT, env=variables).returncode == 0
    (request,) = receiver.requests
    assert (request.headers["x-team"], request.headers["authorization"]) == ("a,b c", "Basic YTpiYw==")
    assert request.resource == {"service.name": "shop", "env": "prod", "region": "eu"}


@pytest.mark.parametrize("route", [[], ["--sdk-exporter"]], ids=["default", "sdk"])
def test_secrets_reach_no_output_even_when_the_server_echoes_them(protocol, tmp_path, route):
    basic = base64.b64encode(b"me:hunter2").decode()
    with Receiver(
        protocol, faults=[Fault(), Fault.refused(f"bad key sk-123456, hunter2, {basic}")]
    ) as receiver:
        endpoint = receiver.endpoint.replace("://", "://me:hunter2@")
        flags = [
            "--header",
            "X-Project=sk-123456",
            "--state",
            tmp_path / "state",
            "--settle",
            0,
            "--batch-size",
            30,
        ]
        done = run(
            "export", *to(receiver), "--endpoint", endpoint, *flags, *route, "--json", "--verbose", REACT
        )
    assert (done.returncode, receiver.requests[0].headers["authorization"]) == (1, f"Basic {basic}")
    everything = done.stdout + done.stderr + (tmp_path / "state").read_bytes().decode("latin-1")
    assert not any(secret in everything for secret in ("hunter2", "sk-123456", basic))


@pytest.fixture
def pem(tmp_path):
    authority = trustme.CA()
    client = authority.issue_cert("client.test")
    blobs = {
        "ca": authority.cert_pem,
        "server": authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem,
        "cert": client.cert_chain_pems[0],
        "key": client.private_key_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(tmp_path / name)
    return {name: str(tmp_path / name) for name in blobs}


@pytest.mark.parametrize("form", ["utf-8", "utf-8-sig", "utf-16", "DER"])
def test_a_private_ca_and_a_client_certificate_as_users_save_them(route, pem, form, tmp_path):
    saved = {}
    for option, name in (("ca_file", "ca"), ("client_cert", "cert"), ("client_key", "key")):
        text, saved[option] = Path(pem[name]).read_text(), tmp_path / option
        if form != "DER":
            saved[option].write_text(text, form, newline="\r\n")
        else:
            saved[option].write_bytes(text.encode() if name == "key" else ssl.PEM_cert_to_DER_cert(text))
    with Receiver(route.protocol, certificate=pem["server"], client_ca=pem["ca"]) as receiver:
        route.send(receiver.endpoint, **saved)
    assert len(receiver.spans) == REACT_SPANS


def test_a_certificate_or_key_that_cannot_be_used_is_named_before_anything_is_sent(protocol, pem, tmp_path):
    key = serialization.load_pem_private_key(Path(pem["key"]).read_bytes(), None)
    pkcs8, forms = serialization.PrivateFormat.PKCS8, serialization.Encoding
    locked = serialization.BestAvailableEncryption(b"hunter2")
    good = {"endpoint": "https://127.0.0.1:1", "client_cert": pem["cert"], "client_key": pem["key"]}
    for option, content, said in (
        ("ca_file", b"", "holds no PEM or DER certificate"),
        ("ca_file", b"<html>", "holds no PEM or DER certificate"),
        ("client_key", key.private_bytes(forms.PEM, pkcs8, locked), "is encrypted"),
        ("client_key", key.private_bytes(forms.DER, pkcs8, serialization.NoEncryption()), "are not"),
        ("client_key", Path(pem["server"]).read_bytes(), "are not"),
    ):
        (tmp_path / "mine").write_bytes(content)
        with pytest.raises(ValueError, match=f"mine {said}"):
            resolve({**good, "protocol": protocol, option: tmp_path / "mine"})


@pytest.mark.parametrize(
    "token", ["ZaVnC4dhaV1%3D%3D", "abcdefghijklmnopqrstuvwx", "8c1f-42", "token/qwhzkrtp"]
)
def test_a_token_in_the_path_is_sent_and_never_shown(http_route, token):
    path = f"/receiver/v1/otlp/{token}/v1/traces"
    faults = [Fault(), Fault(http_status=404, message=f"Cannot POST {path.replace('%3D', '=')}")]
    with Receiver("http", faults=faults, then=Fault(http_status=308, headers={"Location": path})) as receiver:
        shown = [http_route.send(receiver.endpoint + path).destination]
        for endpoint in (receiver.endpoint, receiver.endpoint, "ftp://h"):
            with pytest.raises((ExportFailedError, ValueError)) as raised:
                http_route.send(endpoint + path)
            shown.append(str(raised.value))
    assert {request.path for request in receiver.requests} == {path}
    label, slash, secret = token.rpartition("/")
    assert all(
        f"/otlp/{label}{slash}[REDACTED]/v1/traces" in each and secret[:7] not in each for each in shown
    )


@pytest.mark.parametrize("path", ["/api/public/otel/v1/traces", "/my-team/42/v1/trace", "/api-key/v1/traces"])
def test_the_ordinary_words_of_a_path_are_shown(path):
    assert resolve({"protocol": "http", "endpoint": f"http://h{path}"}).shown_url == f"http://h{path}"


def test_headers_either_pick_a_project_or_count_as_credentials():
    def known(*headers, query=""):
        settings = resolve({"protocol": "http", "endpoint": f"http://h/{query}", "headers": headers})
        return settings.routing_headers, settings.credentials_tag(b"salt")

    routing, tag = known("x-bt-parent=project_name:a", "x-honeycomb-team=one")
    assert routing == {"x-bt-parent": "project_name:a"}
    assert tag == known("x-honeycomb-team=one", "x-bt-parent=project_name:b")[1]
    assert len({tag, known("x-honeycomb-team=two")[1], known()[1], known(query="?key=1")[1]}) == 4


@pytest.mark.parametrize("sdk_exporter", [False, True])
def test_each_tls_mistake_says_what_to_change(receiver, pem, sdk_exporter):
    with Receiver(receiver.protocol, certificate=pem["server"], client_ca=pem["ca"]) as secure:
        for endpoint, options, hint in (
            (secure.endpoint, {}, "--ca-file"),
            (secure.endpoint, {"ca_file": pem["ca"]}, "--client-cert"),
            (secure.endpoint.replace("https", "http"), {}, "https://"),
            (receiver.endpoint.replace("http", "https"), {}, "http://HOST"),
        ):
            with pytest.raises(ExportFailedError, match=hint):
                export(
                    REACT,
                    protocol=receiver.protocol,
                    endpoint=endpoint,
                    sdk_exporter=sdk_exporter,
                    retry_for=0,
                    **options,
                )


def test_loopback_never_goes_through_a_proxy(receiver, monkeypatch):
    with closed_port() as port:
        for name in ("http_proxy", "https_proxy", "grpc_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{port}")
        assert send(receiver).spans_exported == REACT_SPANS
        assert send(receiver, sdk_exporter=True).spans_exported == REACT_SPANS


@pytest.mark.parametrize("sdk_exporter", [False, True])
def test_any_other_host_goes_through_the_proxy(receiver, sdk_exporter, monkeypatch):
    asked = []

    def relay(client, *_):
        """A proxy that takes every request to our receiver."""
        asked.append(client.recv(4096, socket.MSG_PEEK).split(b" HTTP/")[0].decode())
        if asked[-1].startswith("CONNECT"):
            client.recv(4096)
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", int(receiver.endpoint.rpartition(":")[2]))) as target:
            threading.Thread(target=_pump, args=(target, client), daemon=True).start()
            _pump(client, target)

    with socketserver.TCPServer(("127.0.0.1", 0), relay) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.server_address[1]}")
        options = {"protocol": receiver.protocol, "endpoint": "http://collector.invalid:9"}
        assert export(REACT, sdk_exporter=sdk_exporter, **options).spans_exported == REACT_SPANS
    assert asked in (["CONNECT collector.invalid:9"], ["POST http://collector.invalid:9/v1/traces"])
    monkeypatch.setenv("NO_PROXY", ".invalid")
    assert resolve(options).proxy() is None


PLUG_IN = '''
import requests

class Renewing(requests.Session):
    """Meets a 401 with a fresh token, as sessions for cloud credentials do."""

    def request(self, *arguments, headers=None, **options):
        for token in ("stale", "fresh"):
            response = super().request(*arguments, headers={**(headers or {}), "token": token}, **options)
            if response.status_code != 401:
                break
        return response
'''


def test_a_credential_plug_in_signs_the_requests_and_their_answers_still_count(tmp_path, monkeypatch):
    (tmp_path / "renewing.py").write_text(PLUG_IN)
    (tmp_path / "renewing-1.dist-info").mkdir()
    (tmp_path / "renewing-1.dist-info" / "entry_points.txt").write_text(
        "[opentelemetry_otlp_credential_provider]\nrenewing = renewing:Renewing\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    variable = "OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER"
    with Receiver("http", faults=[Fault(http_status=401), Fault(reject=2)]) as receiver:
        monkeypatch.setenv(variable, "renewing")
        assert send(receiver, sdk_exporter=True).spans_rejected == 2
        monkeypatch.setenv(variable, "absent")
        with pytest.raises(ExportFailedError, match=variable):
            send(receiver, sdk_exporter=True)
    assert [request.headers["token"] for request in receiver.requests] == ["stale", "fresh"]


def test_a_notice_is_printed_once_and_does_not_trip_strict(receiver):
    done = run("export", *to(receiver), "--strict", REACT, env={GENERAL + "COMPRESSION": "zstd"})
    assert (done.returncode, done.stderr.count(f"{GENERAL}COMPRESSION is ignored")) == (0, 1)


def test_a_variable_that_is_not_utf_8_is_warned_of_and_ignored():
    names = ["OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES", GENERAL + "ENDPOINT"]
    done = run("export", "--dry-run", REACT, env=dict.fromkeys(names, "a=\udcff"))
    assert done.returncode == 0
    assert [name for name in names if f"{name} is ignored: it is not valid UTF-8" in done.stderr] == names


@pytest.mark.parametrize("flag", ["--service-name", "--resource-attribute", "--provider-name", "--endpoint"])
def test_a_flag_that_is_not_utf_8_is_a_usage_error(flag):
    done = run("export", "--dry-run", flag, "a=\udcff", REACT)
    assert (done.returncode, f"{flag}: it is not valid UTF-8" in done.stderr) == (2, True)
