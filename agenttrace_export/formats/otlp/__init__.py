"""OTLP/JSON: what the Collector's file exporter and our own `--output` write, and what backends hand out."""

from functools import partial

from agenttrace_export.formats.base import Format
from agenttrace_export.formats.otlp.build import build_runs
from agenttrace_export.formats.otlp.parse import KEYS, parse
from agenttrace_export.formats.otlp.records import SpanRecord

# Every *.jsonl is taken already. Most *.json files are something else, so the name must say what it is.
_NAMES = "*traces*.json *spans*.json *otlp*.json otel*.json *jaeger*.json Trace-*.json"

FORMAT = Format(
    parser=lambda name, options: partial(parse, options),
    record_type=SpanRecord,
    build=build_runs,
    file_patterns=tuple(_NAMES.split()),
    keys=KEYS,
)
