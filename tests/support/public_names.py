"""Every name that a user's program, script or config can depend on, one to a line. Run it to record them."""

import asyncio
import dataclasses
import inspect
import re
import tempfile
from enum import Enum
from importlib import import_module
from pathlib import Path

import msgspec
import typer

from gateway import cli
from gateway.cli import mcp_server
from gateway.client import Client
from gateway.config.json_schema import forms, json_schema
from gateway.config.schema import GatewaySettings, Limits
from gateway.model.codes import Code
from gateway.model.events import Kind
from tests.support.gateway import GatewayProcess

ROOT = Path(__file__).parents[2]
RECORD = ROOT / "tests/public_names.txt"

# OpenAPI describes /v1 alone. These count for as long as they are served.
_OTHER_ROUTES = {
    "GET": "/healthz /readyz /metrics /console /v1/openapi.json"
    " /.well-known/ldp-identity /ldp/identity /ldp/capabilities",
    "POST": "/ldp/messages /ldp/stream",
}
_PRIVATE_VARIABLES = {"LDP_GATEWAY_GRANT"}  # from the gateway to its own tool bridge


async def current(folder):
    gateway = GatewayProcess(folder, {"echo": {"agent": "echo"}})
    async with gateway.http:
        try:
            served = [name async for name in _served(await gateway.start())]
        finally:
            await gateway.stop()
    source = "".join(path.read_text() for path in (ROOT / "gateway").rglob("*.py"))
    tools = await mcp_server.build(Client(), allow_answers=True, allow_merge=True, attach_from=[]).list_tools()
    return {
        *served,
        *(f"error {code}" for code in Code),
        *(f"warning {code}" for code in re.findall(r'(?:\.warn\(\s*|"code": )"([A-Z_]+)"', source)),
        *(f"event {kind}" for kind in Kind),
        *(f"config {key}" for key in _keys(json_schema(), "")),
        *(f"env {name}" for name in _variables(source)),
        *(f"command {line}" for line in _command(typer.main.get_command(cli.app), "ldp-gateway")),
        *(f"mcp {tool.name}" for tool in tools),
        *(f"mcp {tool.name} {argument}" for tool in tools for argument in tool.input_schema.get("properties", ())),
        *(f"python {name}" for module in ("gateway.client", "protocol.ldp") for name in _exports(module)),
    }


async def _served(gateway):
    for name in _described(await gateway.get("/v1/openapi.json")):
        yield name
    for method, paths in _OTHER_ROUTES.items():
        for path in paths.split():
            if (await gateway.call(method, path)).status not in (404, 405):
                yield f"route {method} {path}"
    for name in re.findall(r"(?m)^# TYPE (ldp_gateway_\w+)", (await gateway.get("/metrics"))["bytes"].decode()):
        yield f"metric {name}"


def _described(spec):
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            yield (route := f"route {method.upper()} {path}")
            yield f"{route} operation:{operation['operationId']}"
            yield from (f"{route} {one['in']}:{one['name']}" for one in operation["parameters"] if one["in"] != "path")
    for name, schema in spec["components"]["schemas"].items():
        yield from (f"schema {name}={value}" for value in _choices(schema))
        for field, rule in schema.get("properties", {}).items():
            yield f"schema {name}.{field}"
            yield from (f"schema {name}.{field}={value}" for value in _choices(rule))


def _choices(rule):
    return [value for one in rule.get("anyOf", [rule]) for value in one.get("enum", ())]


def _keys(rule, where):
    for form in forms(rule):
        yield from (f"{where}={value}" for value in form.get("enum", ()))
        if "items" in form:
            yield from _keys(form["items"], where)
        if isinstance(each := form.get("additionalProperties"), dict):
            yield from _keys(each, where + ".NAME" * ("$ref" in each or "oneOf" in each))
        for name, inner in form["properties"].items() if "title" in form else ():  # a secret's forms have no title
            yield (key := f"{where}.{name}".lstrip("."))
            yield from _keys(inner, key)


def _variables(source):
    yield from set(re.findall(r'"(LDP_GATEWAY_[A-Z_]*[A-Z])"', source)) - _PRIVATE_VARIABLES
    for prefix, table in (("LDP_GATEWAY_", GatewaySettings), ("LDP_GATEWAY_LIMITS_", Limits)):
        yield from (prefix + field.name.upper() for field in dataclasses.fields(table))


def _command(command, words):
    yield words
    yield from (f"{words} {flag}" for one in command.params for flag in one.opts + one.secondary_opts if flag[0] == "-")
    for name in list(getattr(command, "commands", ())):
        _, real, _ = command.resolve_command(typer.Context(command), [name])
        if not real.hidden:
            yield from _command(real, f"{words} {name}")


def _exports(module):
    for name in (exports := import_module(module)).__all__:
        yield from _python(getattr(exports, name), f"{module}.{name}")


def _python(thing, name):
    yield name
    if inspect.isfunction(thing):
        yield from _keywords(thing, name)
    elif inspect.isclass(thing):
        ours = [one for one in thing.__mro__ if one.__module__.partition(".")[0] in ("gateway", "protocol")]
        for member in {member for one in ours for member in vars(one)}:
            if member == "__init__" and not issubclass(thing, Enum):
                yield from _keywords(thing.__init__, name)
            elif not member.startswith("_") and not _is_of_a_record(thing, member):
                yield from _python(getattr(thing, member), f"{name}.{member}")


def _is_of_a_record(thing, member):
    """A /v1 record's fields are listed with its schema, and its methods are the gateway's own."""
    is_record = issubclass(thing, msgspec.Struct) and thing.__module__.startswith("gateway.")
    return is_record and (thing.__name__, member) not in (("Task", "ended"), ("Task", "result"))


def _keywords(function, name):
    for one in inspect.signature(function).parameters.values():
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY) and one.name != "self":
            yield f"{name}({one.name}=)"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        RECORD.write_text("".join(f"{name}\n" for name in sorted(asyncio.run(current(Path(scratch))))))
