"""Trace and span ids, derived from a log's own ids so that a repeated export repeats them."""

from hashlib import sha256


def trace_id(run_id: str) -> str:
    return sha256(run_id.encode()).hexdigest()[:32]


def span_id(execution_id: str) -> str:
    return sha256(execution_id.encode()).hexdigest()[:16]


def root_span_id(run_id: str) -> str:
    return span_id(run_id + "/input-run-root")
