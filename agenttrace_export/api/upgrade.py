"""Opening the state files of earlier formats.

Format 1 held only the ledger. Format 2 named destinations and progress by digests that cannot be undone, so
the first pass whose options give such a digest renames its rows. Nothing here may follow today's classes.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace

from agenttrace_export.api.plan import ExportPlan
from agenttrace_export.model import attributes as attr
from agenttrace_export.pipeline.link import StreamLinker
from agenttrace_export.read.names import unrotated
from agenttrace_export.read.storage import is_url
from agenttrace_export.state.database import PROGRESS_TABLES, DamageError, Database
from agenttrace_export.state.ledger import digest
from agenttrace_export.state.planning import KnownLog
from agenttrace_export.state.progress import SavedStream, decode, encode

_FROM_FORMAT_1 = """
INSERT INTO sent
SELECT destination, trace_id, substr(span_ids, 1, 8), span_ids, x'', x'', 0, 0, (seen_on + 1) * 86400 - 1
FROM accepted WHERE length(span_ids)
"""
_ROUTING_HEADER = re.compile(r"project|tenant|org|experiment|dataset|space|stream")
_CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret|password")
_FILTERS = "since_ns until_ns agents runs keys errors_only outcomes sample"
_SPAN_OPTIONS = (
    "capture_content max_content_bytes redact providers openinference "
    "business_key_as_conversation_id drop_attributes"
)
_RECORD_FIELDS = (
    "time_ns position surface dialect record_id span_id parent_id agent duration_ns error_type error content "
    "method status tool_name result_type tool_call_id subagent cancelled latency_ns token_usage model "
    "input_tokens output_tokens total_tokens details operation target verb system status_code row_count "
    "destination version session_id user_id joined sees_model_calls misses_model_calls late ends_run",
    "time_ns position span_id span origin left_out cut",
)


def upgrade(database: Database) -> None:
    """Lock the file, and bring it to today's format."""
    if (version := database.take_lock()) == 1:
        # Later formats hold the records of open runs, so the file becomes private.
        with suppress(OSError):
            os.chmod(database.location, 0o600)
    try:
        _upgrade(database, version)
    except DamageError:
        database.drop_progress_tables()
        _upgrade(database, version)


def _upgrade(database: Database, version: int) -> None:
    if version == 2:
        # Its free pages hold digests of words in order, from which text can be recovered.
        database.run("VACUUM")
    database.create_tables()
    if version == 1:
        database.run(_FROM_FORMAT_1)
        database.run("DROP TABLE accepted")
    if version == 2:
        _from_format_2(database)
    if version in (1, 2):
        for table in ("sent", "progress"):
            database.run(f"INSERT OR IGNORE INTO inherited SELECT DISTINCT destination FROM {table}")
    database.commit()


def _from_format_2(database: Database) -> None:
    named = database.run("SELECT * FROM named")
    rows = ((os.path.abspath(path), os.path.realpath(path), since_ns) for path, since_ns in named)
    database.run_many("INSERT OR IGNORE INTO watched VALUES (?, ?, ?)", rows)
    database.run("DROP TABLE named")
    # A damaged value stays as it is. The pass that needs it will find that out.
    for row, value in database.run("SELECT rowid, value FROM logs"):
        with suppress(DamageError):
            database.run("UPDATE logs SET value = ? WHERE rowid = ?", _upgraded_log(value), row)
    for row, key, value in database.run("SELECT rowid, key, value FROM streams"):
        with suppress(DamageError):
            stream = decode(value, SavedStream)
            stream.linker = StreamLinker(key, stream.linker).linker.save()
            database.run("UPDATE streams SET value = ? WHERE rowid = ?", encode(stream), row)


def _upgraded_log(value: bytes) -> bytes:
    log = decode(value, KnownLog)
    log.final = log.gone_since is not None or unrotated(log.name, dates=False) != log.name
    if log.modified_ns is None:
        log.root = log.location = log.name
        log.final |= not is_url(log.name)
    else:
        log.root = unrotated(os.path.abspath(log.location), dates=False)
        log.location = os.path.realpath(log.location)
    return encode(log)


def adopt(database: Database, destination: bytes, identity: bytes, plan: ExportPlan) -> None:
    """Give today's names to what format 2 stored for an export with this plan."""
    routing = sorted(
        (header, value)
        for header, value in plan.settings.headers.items()
        if _ROUTING_HEADER.search(header) and not _CREDENTIAL_HEADER.search(header)
    )
    old = digest(plan.ledger_address, routing, plan.settings.resource.get(attr.OI_PROJECT))
    if database.value("SELECT 1 FROM inherited WHERE destination = ?", old):
        database.run("DELETE FROM inherited WHERE destination = ?", old)
        for table in ("sent", "progress") if old != destination else ():
            rename = f"UPDATE OR IGNORE {table} SET destination = ? WHERE destination = ?"
            database.run(rename, destination, old)
    old_identity = _format_2_identity(old, plan)
    query = "SELECT id FROM progress WHERE destination = ? AND id IN (?, ?)"
    if database.run(query, destination, old_identity, identity) == [(old_identity,)]:
        for table in PROGRESS_TABLES:
            column = "id" if table == "progress" else "progress"
            database.run(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", identity, old_identity)
    database.commit()


def _format_2_identity(destination: bytes, plan: ExportPlan) -> bytes:
    """Format 2 took the digest of the options' repr, as their classes then were."""
    options, settings = plan.pass_options, plan.settings
    spans, selection = options.spans, replace(options.selection, since_ns=None, until_ns=None)
    shown = _old_repr("SpanOptions", spans, _SPAN_OPTIONS)
    hidden = f"{spans.hash_secret!a}, {[each.pattern for each in spans.redact]!a}"
    limits = settings.max_request_bytes, settings.max_value_length, settings.max_json_bytes
    shape = digest(f"('0.1.0', ({shown}, {hidden}), {limits}, {plan.time_shift_ns})")
    filters = _old_repr("Selection", selection, _FILTERS)
    inputs = _old_repr("InputOptions", options.input, "include encoding max_malformed")
    layouts = [None, *(tuple(fields.split()) for fields in _RECORD_FIELDS)]
    return digest(f"({destination!a}, {shape!a}, {filters}, {inputs}, {layouts})")


def _old_repr(name: str, value: object, fields: str) -> str:
    return f"{name}({', '.join(f'{each}={getattr(value, each)!a}' for each in fields.split())})"
