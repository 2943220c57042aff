"""Every recipe in docs/reference/backends.md, run by a shell against the profile of its backend."""

import json
import os
import re
import subprocess
import time
from functools import cache

import pytest

from agenttrace_export import export
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.times import format_timestamp, parse_timestamp
from tests.delivery.backends import HOUR_NS, PROFILES, playing
from tests.support import BIN, REACT, REACT_SPANS, ROOT, ids_of, read_spans, records_of, write_log

PAGE = (ROOT / "docs/reference/backends.md").read_text("utf-8")
RECIPES = [
    (section.partition("\n")[0], recipe)
    for section in PAGE.split("\n## ")[1:]
    for recipe in re.findall(r"^```sh\n(.*?)^```", section, re.M | re.S)
]
SENDING = [(name, recipe) for name, recipe in RECIPES if "--output" not in recipe]
ORIGIN = re.compile(r"(?<=--endpoint )https?://[^/\s]+")
IDS = ids_of(read_spans(REACT))
PROMPT = "You resolve support tickets"


@cache
def aged_records(hours_old):
    """A real log, moved in time, whose system prompt is made longer than any backend's limit."""
    records = json.loads(json.dumps(records_of("python-react")).replace(PROMPT, PROMPT + " für uns" * 9000))
    shift = time.time_ns() - hours_old * HOUR_NS - parse_timestamp(records[0]["timestamp"])
    for record in records:
        record["timestamp"] = format_timestamp(parse_timestamp(record["timestamp"]) + shift)
    return records


def write_logs(directory, hours_old):
    (directory / "logs").mkdir()
    return write_log(directory / "logs" / "events-1.log", aged_records(hours_old))


def follow(recipe, directory):
    keys = dict.fromkeys(re.findall(r"\$(\w+)", recipe), "made-up-key")
    env = os.environ | keys | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", recipe], cwd=directory, env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done


def test_each_profile_has_a_recipe_and_each_recipe_a_profile():
    assert {name for name, _ in RECIPES} == set(PROFILES)


@pytest.mark.parametrize(("name", "recipe"), SENDING, ids=[name for name, _ in SENDING])
def test_a_recipe_leaves_each_span_there_once_with_its_json_whole(name, recipe, tmp_path):
    write_logs(tmp_path, hours_old=2)
    with playing(name, "http" if "--protocol http" in recipe else "grpc") as (backend, address):
        aimed, endpoints = ORIGIN.subn(address, recipe)
        assert endpoints == recipe.count("agenttrace-export export")
        for _ in range(2 if "--state" in recipe else 1):
            follow(aimed, tmp_path)
    assert sorted(ids_of(backend.kept)) == IDS
    content = [
        value for span in backend.kept for key, value in span.attributes.items() if key in attr.JSON_VALUED
    ]
    assert any(PROMPT in str(json.loads(value)) for value in content) == ("--capture-content" in recipe)
    assert all(json.loads(value) is not None for value in content)


def test_the_file_recipe_suits_the_collectors_file_receiver(tmp_path):
    """Its defaults are in opentelemetry-collector-contrib, pkg/stanza/fileconsumer/config.go."""
    write_logs(tmp_path, hours_old=2)
    ((_, recipe),) = set(RECIPES) - set(SENDING)
    (tmp_path / "spans").mkdir()
    follow(recipe, tmp_path)
    settings = re.search(r"otlpjsonfile:\n +include: \[/var/lib/agent/(.*)\]\n +start_at: beginning\n", PAGE)
    (file,) = tmp_path.glob(settings[1])
    lines = file.read_bytes().splitlines(keepends=True)
    assert max(map(len, lines)) < 1 << 20
    assert sum(line.count(b'"startTimeUnixNano"') for line in lines) == REACT_SPANS


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("name", ["Phoenix", "OpenTelemetry Collector", "Grafana Tempo"])
def test_being_told_to_slow_down_shrinks_no_request(name, route):
    with playing(name, route.protocol) as (backend, address):
        assert route.send(address).spans_exported == len(backend.kept) == REACT_SPANS
    first, second, third = backend.requests[:3]
    assert first.payload == second.payload == third.payload
    assert len(third.spans) == REACT_SPANS


@pytest.mark.parametrize(("shift", "kept"), [(None, 0), ("3d", REACT_SPANS)])
def test_old_spans_are_accepted_and_kept_only_if_they_are_moved(shift, kept, tmp_path):
    with playing("Logfire", "http") as (backend, address):
        log = write_logs(tmp_path, hours_old=80)
        summary = export(
            log, protocol="http", endpoint=address, headers=["Authorization=key"], time_shift=shift
        )
    assert (summary.spans_exported, len(backend.kept)) == (REACT_SPANS, kept)
