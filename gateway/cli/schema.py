"""`ldp-gateway schema`."""

from gateway.config.json_schema import schema_text


def schema() -> None:
    """Print the JSON Schema of the config file. An editor uses it to complete, explain and check the keys."""
    print(schema_text(), end="")
