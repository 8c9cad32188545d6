"""The LDP gateway. Only `gateway.client` is public."""

__version__ = "0.2.0"
