"""Taking a newly read config into the one in use."""

from dataclasses import fields, replace

from gateway.config.fields import Table
from gateway.config.keys import client_context, server_context
from gateway.config.rules import gateway_mistakes
from gateway.config.schema import Config, UrlDelegateSettings
from gateway.model.codes import SetupError

_NEED_RESTART = ("listen", "socket_mode", "id", "state_dir", "workspace_dir", "database", "node", "otlp_url")


def check_certificates(config: Config) -> None:
    gateway, where = config.gateway, "gateway.tls_cert"
    try:
        if gateway.tls_cert:
            server_context(gateway.tls_cert, gateway.tls_key, gateway.tls_client_ca)
        for one in config.delegates:
            if isinstance(one, UrlDelegateSettings):
                where = f"delegates.{one.name}"
                client_context(one.tls_ca, one.tls_cert, one.tls_key)
    except ValueError as error:
        raise SetupError(f"{where}: {error}") from None


def adopt(config: Config, new: Config) -> list[str]:
    """Change all or nothing. Returns the changed keys that keep their old values until a restart."""
    fixed = [key for key in _NEED_RESTART if getattr(new.gateway, key) != getattr(config.gateway, key)]
    if bool(new.gateway.tls_cert) != bool(config.gateway.tls_cert):  # which would change every client's URL
        fixed += ["tls_cert", "tls_key", "tls_client_ca"]
    gateway = replace(new.gateway, **{key: getattr(config.gateway, key) for key in fixed})
    if fixed and (mistake := next(gateway_mistakes(gateway), None)):
        raise SetupError(f"{mistake.key}: {mistake.text}; restart to change gateway.{fixed[0]}")
    names = [f"gateway.{key}" for key in fixed]
    if new.limits.lease_secs != config.limits.lease_secs:
        names.append("limits.lease_secs")
    _overwrite(config.limits, replace(new.limits, lease_secs=config.limits.lease_secs))
    _overwrite(config, replace(new, gateway=gateway, limits=config.limits, served_at=config.served_at))
    return names


def _overwrite(old: Table, new: Table) -> None:
    for field in fields(old):
        setattr(old, field.name, getattr(new, field.name))
