"""What may leave: which runs are kept, and what is added to or taken out of them. All traces pass here."""

from fnmatch import fnmatchcase
from functools import partial
from hashlib import sha256

from agenttrace_export.formats.base import Run
from agenttrace_export.formats.otlp.records import OWN_SCOPES
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.options import Selection, SpanOptions
from agenttrace_export.model.runs import TraceCounts
from agenttrace_export.model.text import count
from agenttrace_export.model.trace import Attributes, Trace, change_attributes
from agenttrace_export.model.usage import MODEL_OPERATIONS, is_model_call
from agenttrace_export.otlp.allowed import KEYS, is_dropped
from agenttrace_export.otlp.conventions import OPERATIONS, genai_content
from agenttrace_export.pipeline.masking import hash_key, mask_run

_OPENINFERENCE_KINDS = dict.fromkeys(MODEL_OPERATIONS, "LLM") | {
    operation: str(kind) for kind, operation in OPERATIONS[attr.OI_KIND].items()
}
# What `--openinference` may have copied into each of these attributes.
_COPIES = {
    attr.OI_INPUT: (attr.TOOL_ARGUMENTS, attr.INPUT_MESSAGES, attr.AT_ARGUMENTS),
    attr.OI_OUTPUT: (attr.TOOL_RESULT, attr.OUTPUT_MESSAGES, attr.AT_RESULT),
}


def apply_policy(run: Run, selection: Selection, options: SpanOptions, counts: TraceCounts) -> Run | None:
    """The run as it may be shown or sent, changed in place. One that is not wanted is counted instead."""
    trace = run.trace
    matches = _matches(trace, selection, options.hash_secret)
    if not (matches and _has_wanted_outcome(trace, selection)):
        counts.filtered += 1
        counts.fragments_filtered += trace.fragment
        counts.filtered_with_key += bool(trace.key)
        counts.unfinished_filtered += matches and trace.outcome == "unfinished"
        return None
    if selection.sample < 1 and not in_sample(trace, selection.sample):
        counts.sampled_out += 1
        counts.fragments_sampled_out += trace.fragment
        return None
    _annotate(trace, options)
    # Masking comes first, so that it learns of every key, even from an attribute that is then dropped.
    mask_run(run, options)
    if options.drop_attributes:
        drop_attributes(trace, options.drop_attributes)
    return run


def selection_hints(counts: TraceCounts, selection: Selection) -> list[str]:
    """What the filters left out that the user may have wanted."""
    hints = []
    if counts.unfinished_filtered and (selection.errors_only or "failed" in selection.outcomes):
        hints.append(
            f"{'--errors-only' if selection.errors_only else '--outcome failed'} left out "
            f"{count(counts.unfinished_filtered, 'unfinished run')}, which may have failed too; "
            "--outcome unfinished selects those"
        )
    any_key = counts.traces or counts.sampled_out or counts.filtered_with_key
    if selection.keys and counts.filtered and not any_key:
        hints.append(
            "--key matches nothing, since no run has a key; --key-from PATH takes one from the input"
        )
    return hints


def _matches(trace: Trace, selection: Selection, secret: bytes | None) -> bool:
    return (
        (selection.since_ns is None or trace.root.start_ns >= selection.since_ns)
        and (selection.until_ns is None or trace.root.start_ns < selection.until_ns)
        and (not selection.agents or trace.agent in selection.agents)
        and (not selection.runs or any(_is_named(trace, name) for name in selection.runs))
        and (not selection.keys or _has_key(trace, selection.keys, secret))
    )


def _has_wanted_outcome(trace: Trace, selection: Selection) -> bool:
    return (not selection.errors_only or trace.failed) and (
        not selection.outcomes or trace.outcome in selection.outcomes
    )


def _is_named(trace: Trace, name: str) -> bool:
    """Where one logged id covers several runs, each run's id is that id, a slash and more."""
    return name in (trace.run_id, trace.trace_id) or trace.run_id.startswith(f"{name}/")


def _has_key(trace: Trace, keys: tuple[str, ...], secret: bytes | None) -> bool:
    """The hash names a run too, since that is all that a backend shows."""
    return trace.key in keys or bool(secret and trace.key and hash_key(trace.key, secret) in keys)


def in_sample(trace: Trace, share: float) -> bool:
    # Hashed again, because an id that a log gave may be a counter.
    draw = int.from_bytes(sha256(trace.trace_id.encode()).digest()[:8], "big")
    return draw < share * 2**64 or trace.outcome == "failed"


def _annotate(trace: Trace, options: SpanOptions) -> None:
    """Add the attributes that options ask for. What the log itself says is never overwritten."""
    if not (options.providers or options.openinference or options.business_key_as_conversation_id):
        return
    for span in trace.spans:
        attributes = span.attributes
        operation = str(attributes.get(attr.OPERATION))
        if is_model_call(attributes) or attr.AT_SUMS_CALLS in attributes or operation == "invoke_agent":
            for glob, provider in options.providers:
                if fnmatchcase(span.model, glob):
                    attributes.setdefault(attr.PROVIDER, provider)
        # Flink logs the key with each execution. Any other span has that of its run.
        key = attributes.get(attr.FLINK_BUSINESS_KEY) if attr.FLINK_RUN_ID in attributes else trace.key
        if options.business_key_as_conversation_id and key:
            attributes.setdefault(attr.CONVERSATION_ID, key)
        if options.openinference:
            attributes.setdefault(attr.OI_KIND, _OPENINFERENCE_KINDS.get(operation, "CHAIN"))
            # Phoenix would file a tool's arguments as its schema, and show no input.
            if attr.TOOL_ARGUMENTS in attributes:
                attributes.setdefault(attr.OI_INPUT, attributes[attr.TOOL_ARGUMENTS])


def drop_attributes(trace: Trace, globs: tuple[str, ...]) -> None:
    """Leave attributes out by name, and with them the copies that we made under other names."""
    dropped, root = partial(is_dropped, globs), trace.root
    is_foreign = trace.origin.scope not in OWN_SCOPES
    holders = [name for name in KEYS if trace.key and root.attributes.get(name) == trace.key]
    if holders and all(map(dropped, holders)):
        trace.key = None
    for copy, sources in _COPIES.items():
        if unwanted := set(filter(dropped, sources)):
            # A root with no content of its own has that of the run's one top-level call.
            borrows = root.attributes.keys().isdisjoint(sources)
            for span in trace.spans:
                if not unwanted.isdisjoint(span.attributes):
                    span.attributes.pop(copy, None)
                    if borrows and span.parent_span_id == root.span_id:
                        root.attributes.pop(copy, None)

    def without(attributes: Attributes) -> Attributes:
        kept = {name: value for name, value in attributes.items() if not dropped(name)}
        if is_foreign and len(kept) < len(attributes):
            for name, _ in _copies_in(attributes) - _copies_in(kept):
                kept.pop(name, None)
        return kept

    change_attributes(trace, without)


def _copies_in(attributes: Attributes) -> set[tuple[str, str]]:
    """The content that OTLP input gives under other names, and that we copy to the GenAI conventions' own."""
    others = {
        name: value for name, value in attributes.items() if name in _COPIES or name not in attr.CONTENT
    }
    return {(name, repr(value)) for name, value in genai_content(others, others.get(attr.OPERATION)).items()}
