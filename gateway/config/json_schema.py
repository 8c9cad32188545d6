"""The JSON Schema of the configuration file."""

import json
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gateway.config.schema import APP, Config

Rule = dict[str, Any]


class _ForToml(GenerateJsonSchema):
    """TOML has no null: a key that may be None is left out instead."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        has_default = schema.get("default") is not None
        return super().default_schema(schema) if has_default else self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


@cache
def json_schema() -> Rule:
    schema = TypeAdapter(Config).json_schema(schema_generator=_ForToml)
    return {"$schema": _ForToml.schema_dialect, **schema, "title": APP}


def schema_text() -> str:
    return json.dumps(json_schema(), indent=2) + "\n"


def forms(rule: Rule) -> list[Rule]:
    """The forms that a rule allows, with references followed."""
    if "$ref" in rule:
        return [json_schema()["$defs"][rule["$ref"].rpartition("/")[2]]]
    members = rule.get("anyOf") or rule.get("oneOf")
    return [form for member in members for form in forms(member)] if members else [rule]
