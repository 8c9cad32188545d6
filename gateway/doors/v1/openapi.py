"""The OpenAPI description, made from the routes' own declarations."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from gateway import __version__
from gateway.doors.v1.route import Route
from gateway.model.api import Problem
from gateway.model.tasks import Task
from protocol import sse

_PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": "`wait=SECONDS` waits for the task's end.",
    "schema": {"type": "string"},
}
_LAST_EVENT_ID = {"name": "Last-Event-ID", "in": "header", "schema": {"type": "integer", "minimum": 0}}


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    shapes = list(dict.fromkeys([Problem, *(shape for r in routes for shape in (r.query, r.body, r.answer) if shape)]))
    references, components = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(shapes, references, strict=True))
    queries = {shape: components.pop(shape.__name__)["properties"] for shape in {route.query for route in routes}}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas, queries[route.query])
    document = {
        "openapi": "3.1.0",
        "info": {"title": "ldp-gateway", "version": __version__},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }
    # Generated clients take their class names from the schemas.
    named: dict[str, Any] = msgspec.json.decode(re.sub(rb"\bPage_(\w+)_\b", rb"\1Page", msgspec.json.encode(document)))
    return named


def _operation(route: Route, schemas: dict[Any, Any], query: dict[str, Any]) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [{"name": name, "in": "query", "schema": rule} for name, rule in query.items()]
    answers = (
        {"application/json": {"schema": schemas[route.answer]}} if route.answer else {"application/octet-stream": {}}
    )
    responses = {
        "200": {"description": "Done.", "content": answers},
        "default": {"description": "Refused.", "content": {"application/problem+json": {"schema": schemas[Problem]}}},
    }
    for name in re.findall(r"{(\w+)}", route.path):
        parameters.append({"name": name, "in": "path", "required": True, "schema": {"type": "string"}})
    if route.answer is Task:
        parameters.append(_PREFER)
    if route.streams:
        answers[sse.MEDIA_TYPE] = {"schema": {"type": "string"}}
    if route.streams and "cursor" in query:
        parameters.append(_LAST_EVENT_ID)
        responses["204"] = {"description": "No event will follow this cursor."}
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "parameters": parameters,
        "responses": responses,
    }
    if route.admits == "token or nobody":
        operation["security"] = [{}, {"bearer": []}]
    if route.body:
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schemas[route.body]}}}
    return operation
