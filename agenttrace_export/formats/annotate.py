"""Attributes that come from the user's options, not from the log."""

from fnmatch import fnmatchcase

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.trace import Trace
from agenttrace_export.model.usage import MODEL_OPERATIONS, is_model_call
from agenttrace_export.otlp.conventions import OPERATIONS

_OPENINFERENCE_KINDS = dict.fromkeys(MODEL_OPERATIONS, "LLM") | {
    operation: str(kind) for kind, operation in OPERATIONS[attr.OI_KIND].items()
}


def annotate(trace: Trace, options: SpanOptions) -> None:
    """What the log itself says is never overwritten."""
    if not (options.providers or options.openinference or options.business_key_as_conversation_id):
        return
    for span in trace.spans:
        attributes = span.attributes
        operation = str(attributes.get(attr.OPERATION))
        if is_model_call(attributes) or attr.AT_SUMS_CALLS in attributes or operation == "invoke_agent":
            for glob, provider in options.providers:
                if fnmatchcase(span.model, glob):
                    attributes.setdefault(attr.PROVIDER, provider)
        if options.business_key_as_conversation_id and trace.key:
            attributes.setdefault(attr.CONVERSATION_ID, attributes.get(attr.FLINK_BUSINESS_KEY, trace.key))
        if options.openinference:
            attributes.setdefault(attr.OI_KIND, _OPENINFERENCE_KINDS.get(operation, "CHAIN"))
            # Phoenix would file a tool's arguments as its schema, and show no input.
            if attr.TOOL_ARGUMENTS in attributes:
                attributes.setdefault(attr.OI_INPUT, attributes[attr.TOOL_ARGUMENTS])
