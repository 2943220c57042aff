"""Every string field of every format holds a marker, and each command may show only those that it should."""

import json
import re

import pytest

from agenttrace_export import assemble_traces
from tests.commands import run_here
from tests.policy.markers import MARKER, fields_in, planted
from tests.support import at, run, write_log

# What leaves without --capture-content. docs/reference/privacy.md promises that it is no more than this.
NO_CONTENT = r"""
    id timestamp surface ending service_name
    agent agentName agent_name businessKey entityName(\sof\sevent)? eventType
    problemCategory entityType entityMetadata\.(model|toolType|mcpServer|skillName|skillResourcePath)
    (eventAttributes|attributes)\.(errorType|errorMessage(\.truncatedString)?)
    .*\.(extra_args\.)?(model|model_name|finish_reason)
    (body|event)\.(error|error_type|method|operation|result_type|status|system|target|tool_name|verb)
    body\.(finish_reasons|provider|response_model|subagent) event\.eventType upstreamActionName
    .*\.(tool_calls|toolCalls)\.function\.name
    (body|event)\.(source_name|source_type|metadata\.(error_type|result_type))
    resourceSpans\.resource\.attributes\[(service|telemetry)\..*
    resourceSpans\.scopeSpans\.(scope\.(name|version)|spans\.(name|(links\.)?\w+Id|status\.message|events\.name))
    .*\[gen_ai\.(agent\.name|conversation\.id|operation\.name|provider\.name|request\.model|response\.\w+)\].*
    .*\[gen_ai\.(system|tool\.call\.id|tool\.name|tool\.type)\].*
    .*\[flink_agents\.(business_key|entity_name|entity_type|execution\.status|job_id|tool\.type)\].*
    .*\[(llm\.(finish_reason|model_name|provider|system)|(in|out)put\.mime_type|openinference\.span\.kind)\].*
    .*\[(server\.address|session\.id|user\.id|tool\.name|exception\.(type|message|escaped))\].*
"""
MAY_LEAVE = re.compile("|".join(NO_CONTENT.split()))

COMMANDS = {
    "export": ["export", "--output", "-", "--openinference", "--business-key-as-conversation-id"],
    "summary": ["export", "--dry-run", "--json"],
    "show": ["show", "--limit", "0"],
    "stats": ["stats"],
    "stats --json": ["stats", "--json"],
    "report": ["report", "--output", "-"],
}


@pytest.fixture(scope="module")
def shown_by(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked")
    for number, records in enumerate(planted()[0]):
        write_log(folder / f"{number}.jsonl", records)

    def fields(command, *flags, runner=run_here):
        done = runner(*COMMANDS[command], folder, "--verbose", *flags, env={"COLUMNS": "1000"})
        # A file of spare copies may hold nothing but broken records.
        assert done.returncode == 0 or "every record is malformed" in done.stderr, done.stderr[-500:]
        return fields_in(done.stdout + done.stderr)

    return fields


def content_among(fields):
    return sorted(field for field in fields if not MAY_LEAVE.fullmatch(field))


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_shows_content_unasked(command, shown_by):
    fields = shown_by(command, runner=run)
    assert fields
    assert content_among(fields) == []


@pytest.mark.parametrize("command", ["export", "show", "report"])
def test_the_markers_in_content_do_show_when_it_is_asked_for(command, shown_by):
    starts = {field.partition(".")[0] for field in content_among(shown_by(command, "--capture-content"))}
    assert starts >= {"eventAttributes", "body", "event", "resourceSpans"}


@pytest.mark.parametrize("command", COMMANDS)
def test_redact_reaches_every_field_in_every_command(command, shown_by):
    assert shown_by(command, "--capture-content", "--redact", MARKER.pattern) == set()


def test_redact_reaches_every_field_in_the_library_even_beside_a_mask_in_the_log():
    for records in planted()[0]:
        premasked = json.loads(MARKER.sub(r"[REDACTED] \g<0>", json.dumps(records)))
        seen = []
        options = {"capture_content": True, "openinference": True, "on_diagnostic": seen.append}
        traces = assemble_traces(premasked, redact=MARKER.pattern, **options)
        assert fields_in(repr((traces, seen))) == set()


def test_a_warning_is_content_and_a_token_in_a_path_is_masked():
    line = {"trace_id": "t", "span_id": "s", "timestamp": at(0)}
    records = [
        {**line, "surface": "operational", "body": {"status": "warning", "message": "saw a diagnosis"}},
        {
            **line,
            "surface": "contextual",
            "body": {"operation": "http", "target": "https://a.example/bot77:x/y"},
        },
    ]
    assert "diagnosis" in repr(assemble_traces(records, capture_content=True))
    without = repr(assemble_traces(records, redact=r"bot\d+:\w+"))
    assert "https://a.example/[REDACTED]/y" in without
    assert "diagnosis" not in without
    assert "bot77" not in without
