"""OpenTelemetry traces. With no collector, a caller's `traceparent` is still passed on as it came."""

import re
import threading
from collections.abc import Mapping
from typing import Any

from gateway import __version__

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_FLUSH_SECS = 1
_provider: Any = None


def read_parent(header: str | None) -> str | None:
    return header if header and _TRACEPARENT.fullmatch(header) else None


def export_to(url: str, instance: str) -> None:
    """Spans leave from a thread, through a bounded queue. Raises ImportError without the `otel` extra."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    global _provider
    ours = {"service.name": "ldp-gateway", "service.version": __version__, "service.instance.id": instance}
    named = Resource.create()  # from OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES, which outrank ours
    unnamed = str(named.attributes["service.name"]).startswith("unknown_service")
    resource = named.merge(Resource(ours)) if unnamed else Resource(ours).merge(named)
    _provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    endpoint = url.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
    _provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))


def flush() -> None:
    """Blocks, but not for as long as a dead collector would like."""
    if _provider:
        (flushing := threading.Thread(target=_provider.shutdown, daemon=True)).start()
        flushing.join(_FLUSH_SECS)


class Span:
    def __init__(self, name: str, parent: str | None, *, outward: bool = False) -> None:
        self.traceparent = parent  # for whatever happens within it
        self._span: Any = None
        if _provider:
            from opentelemetry.trace import SpanKind, set_span_in_context
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            headers, propagator = {"traceparent": parent or ""}, TraceContextTextMapPropagator()
            kind = SpanKind.CLIENT if outward else SpanKind.SERVER
            self._span = _provider.get_tracer("ldp-gateway").start_span(name, propagator.extract(headers), kind)
            propagator.inject(headers, set_span_in_context(self._span))
            self.traceparent = headers["traceparent"]

    def end(self, error_code: str | None, facts: Mapping[str, str | float | None]) -> None:
        if span := self._span:
            from opentelemetry.trace import StatusCode

            span.set_attributes({f"ldp.{name}": value for name, value in facts.items() if value is not None})
            if error_code:
                span.set_attribute("error.type", error_code)
                span.set_status(StatusCode.ERROR, error_code)
            span.end()
