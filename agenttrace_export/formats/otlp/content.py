"""Keeping the content of a span out, or else masked and within its cap, before the span is spilled."""

from typing import Any

import msgspec
from msgspec import structs

from agenttrace_export.formats.content import rewrite_attribute
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import as_text, mask_text
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.text import public_url
from agenttrace_export.model.trace import Attributes, Origin, Span
from agenttrace_export.otlp.allowed import ALLOWED, URLS, describes_a_resource, is_allowed, is_dropped
from agenttrace_export.otlp.conventions import genai_content
from agenttrace_export.otlp.cutting import cut_value


class ContentFilter(msgspec.Struct, gc=False):
    """Filters one span or one origin. `left_out` and `cut` then say what it lost."""

    options: SpanOptions
    foreign: bool
    left_out: bool = False
    cut: list[str] = []

    def origin(self, origin: Origin) -> Origin:
        """The resource of our own spans holds only what a user chose to put there."""
        resource = origin.resource
        if self.foreign and not self.options.capture_content:
            resource = {name: value for name, value in resource.items() if describes_a_resource(name)}
            self.left_out = len(resource) < len(origin.resource)
        return structs.replace(
            origin,
            service_name=self._mask(origin.service_name),
            resource={name: self._masked(name, value) for name, value in resource.items()},
            resource_schema_url=self._mask(origin.resource_schema_url),
            scope=self._mask(origin.scope) if self.foreign else origin.scope,
            scope_version=self._mask(origin.scope_version),
            scope_attributes=self._attributes(origin.scope_attributes),
            scope_schema_url=self._mask(origin.scope_schema_url),
        )

    def span(self, span: Span) -> None:
        given, options = span.attributes, self.options
        span.attributes = self._attributes(given)
        if self.foreign and options.capture_content:
            # A copy under another name would undo --drop-attribute.
            wanted = {name: v for name, v in given.items() if not is_dropped(options.drop_attributes, name)}
            for name, value in genai_content(wanted, given.get(attr.OPERATION)).items():
                span.attributes.setdefault(name, self._content(name, _as_attribute(name, value)))
        span.status_message = self._mask(span.status_message)
        for event in span.events:
            event.attributes = self._attributes(event.attributes)
        for link in span.extras.links if span.extras else ():
            link.attributes = self._attributes(link.attributes)

    def _attributes(self, given: Attributes) -> Attributes:
        kept, options = {}, self.options
        for name, value in given.items():
            if name in ALLOWED or (type(value) is not str and is_allowed(name, value)):
                if name in URLS and not options.capture_content:
                    value = public_url(as_text(value))
                kept[name] = self._masked(name, value) if options.redact else value
            elif options.capture_content:
                kept[name] = self._content(name, value)
            elif not (self.left_out or name in attr.CONTENT or is_dropped(options.drop_attributes, name)):
                self.left_out = True
        return kept

    def _mask(self, text: str) -> str:
        return mask_text(text, self.options.redact) if self.options.redact else text

    def _masked(self, name: str, value: Any) -> Any:
        """Apply `--redact` before a cut can split a match. Names and keys wait until runs are filtered."""
        if not self.options.redact or (is_allowed(name, value) and name != attr.EXCEPTION_MESSAGE):
            return value
        value = rewrite_attribute(name, value, self._mask)
        # A pattern may be written for JSON as the file shows it, quotes and all.
        return self._mask(value) if isinstance(value, str) and name not in attr.JSON_VALUED else value

    def _content(self, name: str, value: Any) -> Any:
        value = self._masked(name, value)
        cut = cut_value(name, value, self.options.max_content_bytes)
        if cut is not value and cut != value:
            self.cut.append(name)
        return cut


def _as_attribute(name: str, value: Any) -> str:
    return msgspec.json.encode(value).decode() if name in attr.JSON_VALUED else as_text(value)
