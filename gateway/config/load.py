"""Finding and reading the configuration file. Each error names the file, the key and the fix."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import platformdirs
from msgspec import Struct, inspect

from gateway.agents.known import installed_agents
from gateway.config import environment, secrets
from gateway.config.address import Address
from gateway.config.keys import PrivateKey, PublicKey
from gateway.config.presets import Preset
from gateway.config.schema import (
    ANONYMOUS,
    APP,
    AcpDelegateSettings,
    BadKey,
    Caller,
    Config,
    DelegateSettings,
    GatewaySettings,
    LdpDelegateSettings,
    Limits,
    Project,
    Routing,
    SkillRouting,
    Webhook,
)
from gateway.model.codes import SetupError

S = TypeVar("S", bound=Struct)

_ONE_OR_MORE = ("listen", "private_key", "public_key")
_NAME = re.compile(r"\w[\w.-]*")


def find_config(given: Path | None) -> Path | None:
    if given := given or (Path(named) if (named := os.environ.get("LDP_GATEWAY_CONFIG")) else None):
        return given
    folders = (platformdirs.user_config_path(APP), Path("/etc", APP), platformdirs.site_config_path(APP))
    return next((path for folder in folders if os.path.exists(path := folder / "config.toml")), None)


def load_config(path: Path | None, *, need_secrets: bool = True) -> Config:
    """Read `path`, or give the defaults. A client passes `need_secrets=False`: it may be unable to read them."""
    try:
        return _Reader(path, need_secrets).config(_document(path) if path else {})
    except BadKey as error:
        raise SetupError(f"{path}: {error}" if path and "LDP_GATEWAY_" not in error.key else str(error)) from None
    except OSError as error:
        raise SetupError(f"{path}: cannot read it: {error.strerror}; name a config file with --config") from None


def _document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(secrets.read_text(path))
    except UnicodeError:
        raise SetupError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:  # a number with too many digits is no TOMLDecodeError
        raise SetupError(f"{path}: it is not valid TOML: {error}; correct that line") from None
    except RecursionError:
        raise SetupError(f"{path}: its lists or tables are nested too deeply; look for stray brackets") from None


class _Reader:
    def __init__(self, path: Path | None, need_secrets: bool) -> None:
        self._path = path
        self._base = path.absolute().parent if path else Path.cwd()
        self._need_secrets = need_secrets

    def config(self, document: dict[str, Any]) -> Config:
        _check_keys("", document, [name for name in Config.__struct_fields__ if name != "path"])
        gateway = _table("gateway", document.get("gateway", {}))
        routing = _table("routing", document.get("routing", {}))
        by_skill = _table("routing.skills", routing.pop("skills", {})).items()
        skills = tuple(
            self._read(SkillRouting, f"routing.skills.{name}", _table(f"routing.skills.{name}", table), name=name)
            for name, table in by_skill
        )
        callers = self._each(Caller, document, "callers")
        _check_callers(callers)
        delegates = [self._delegate(name, table) for name, table in _named(document, "delegates")]
        config = Config(
            routing=self._read(Routing, "routing", routing, skills=skills),
            path=self._path,
            gateway=self._read(GatewaySettings, "gateway", gateway),
            limits=self._read(Limits, "limits", _table("limits", document.get("limits", {}))),
            callers=callers,
            projects=self._each(Project, document, "projects"),
            presets=self._each(Preset, document, "presets"),
            webhooks=self._each(Webhook, document, "webhooks"),
            delegates=tuple(delegates or (AcpDelegateSettings(name=name, agent=name) for name in installed_agents())),
        )
        peers = [*callers, *(one for one in delegates if isinstance(one, LdpDelegateSettings))]
        if not config.gateway.private_key and any(peer.public_key for peer in peers):
            raise BadKey("gateway.private_key", '`signing = "full"` needs it; make one with `ldp-gateway keygen`')
        if not config.gateway.tls_client_ca and any(caller.cert_name for caller in callers):
            raise BadKey("gateway.tls_client_ca", "a caller's `cert_name` needs it; set it, or remove that key")
        if config.gateway.database and not callers:
            raise BadKey("callers", "nodes cannot share a local.secret; name the callers, the same on every node")
        return config

    def _each(self, shape: type[S], document: dict[str, Any], section: str) -> tuple[S, ...]:
        return tuple(
            self._read(shape, f"{section}.{name}", table, name=name) for name, table in _named(document, section)
        )

    def _delegate(self, name: str, table: dict[str, Any]) -> DelegateSettings:
        where = f"delegates.{name}"
        if not table.keys() & {"url", "command", "agent"}:
            _check_keys(
                f"{where}.", table, LdpDelegateSettings.__struct_fields__ + AcpDelegateSettings.__struct_fields__
            )
        if ("url" in table) == ("command" in table or "agent" in table):
            raise BadKey(where, "give it either `url` (an LDP delegate) or `command` (an ACP agent)")
        if "url" in table:
            return self._read(LdpDelegateSettings, where, table, name=name)
        match table.get("command"):
            case [str(program), *arguments] if "/" in program:  # the agent starts in another folder
                table["command"] = [str(self._base / Path(program).expanduser()), *arguments]
        return self._read(AcpDelegateSettings, where, table, name=name)

    def _read(self, shape: type[S], where: str, table: dict[str, Any], **values: object) -> S:
        types = {field.name: field.type for field in msgspec.structs.fields(shape) if field.name not in values}
        _check_keys(f"{where}.", table, types)
        table = table | environment.settings_for(shape)

        def source_of(key: str) -> str:
            return environment.variable_for(shape, key) or f"{where}.{key}"

        for field in msgspec.structs.fields(shape):
            if field.required and field.name not in table | values:
                raise BadKey(f"{where}.{field.name}", "it is missing; add it")
        for key, value in table.items():
            if key in _ONE_OR_MORE and not isinstance(value, list):
                value = [value]
            try:
                values[key] = msgspec.convert(value, types[key], dec_hook=self._custom)
            except _Explained as error:
                raise BadKey(source_of(key), str(error)) from None
            except msgspec.ValidationError as error:
                raise BadKey(source_of(key), f"{error}; write {_describe(inspect.type_info(types[key]))}") from None
        try:
            return shape(**values)
        except BadKey as error:
            raise BadKey(source_of(error.key), error.problem) from None

    def _custom(self, kind: type, value: object) -> object:
        try:
            if kind is secrets.Secret:
                return secrets.resolve(value, self._base)
            if kind in (PrivateKey, PublicKey):
                return kind(secrets.resolve(value, self._base).value)
            if not isinstance(value, str):
                raise ValueError("write it as a string, in quotes")
            return Address(value, self._base) if kind is Address else self._base / Path(value).expanduser()
        except (ValueError, RuntimeError) as error:
            if kind is secrets.Secret and not self._need_secrets:
                return secrets.UNREADABLE
            if kind in (PrivateKey, PublicKey) and not self._need_secrets:
                return object.__new__(kind)  # a client never uses it
            raise _Explained(str(error)) from None


class _Explained(Exception):
    """Carries a finished message past msgspec."""


def _table(where: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadKey(where, f"it must be a table; write [{where}] and its keys below")
    return value


def _named(document: dict[str, Any], section: str) -> Iterable[tuple[str, dict[str, Any]]]:
    for name, table in _table(section, document.get(section, {})).items():
        if not _NAME.fullmatch(name):
            raise BadKey(f"{section}.{name}", "use letters, digits, '_', '.' and '-' in a name")
        if not isinstance(table, dict):
            raise BadKey(f"{section}.{name}", f"each entry is a table; put its keys under [{section}.NAME]")
        yield name, table


def _check_keys(prefix: str, table: dict[str, Any], known: Iterable[str]) -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), list(known), n=1, cutoff=0.65)
            fix = f"did you mean `{close[0]}`?" if close else f"remove it, or use one of {', '.join(known)}"
            raise BadKey(prefix + key, f"unknown key; {fix}")


def _check_callers(callers: tuple[Caller, ...]) -> None:
    for index, caller in enumerate(callers):
        where = f"callers.{caller.name}"
        if caller.name == ANONYMOUS:
            raise BadKey(where, "this name is kept for unauthenticated callers; choose another")
        if not (caller.token or caller.cert_name or caller.signing_key or caller.public_key):
            raise BadKey(
                where, "it could not prove who it is; give it a `secret`, `token`, `public_key` or `cert_name`"
            )
        if not (caller.token or caller.cert_name or caller.id):
            raise BadKey(f"{where}.id", 'it is missing; write the "from" of its messages, or "*" for any')
        for other in callers[:index]:
            if caller.id and caller.id == other.id and not (caller.token and other.token):
                raise BadKey(f"{where}.id", f"callers.{other.name} has it too; change it, or give both a `token`")
            if caller.cert_name and caller.cert_name == other.cert_name:
                raise BadKey(f"{where}.cert_name", f"callers.{other.name} has it too; give each its own")
            tokens = {peer.token.value for peer in (caller, other) if peer.token}
            if caller.token and other.token and len(tokens) == 1 and caller.token is not secrets.UNREADABLE:
                raise BadKey(f"{where}.token", f"callers.{other.name} has it too; give each its own")


def _describe(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType():
            return " or ".join(_describe(member) for member in kind.types if not isinstance(member, inspect.NoneType))
        case inspect.LiteralType():
            return " or ".join(f'"{value}"' for value in kind.values)
        case inspect.IntType() | inspect.FloatType():
            number = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            least = f"above {kind.gt:g}" if kind.gt is not None else f"of at least {kind.ge or 0:g}"
            return f"{number} {least}, without quotes"
        case inspect.BoolType():
            return "true or false"
        case inspect.VarTupleType():
            choice = isinstance(kind.item_type, inspect.LiteralType)
            return f"a list of {_describe(kind.item_type)}" if choice else 'a list of strings, such as ["a", "b"]'
        case inspect.StructType():
            return f"a table of {' or '.join(field.name for field in kind.fields)}"
        case inspect.DictType():
            return "a table, such as { key = value }"
        case _:
            return "a string that is not empty"
