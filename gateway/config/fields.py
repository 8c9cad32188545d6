"""How tables and their keys are declared for pydantic.

A table is a plain dataclass: a pydantic model's attributes are slower to read, and settings are read for every task.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, field, replace
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, NoReturn, TypeVar, dataclass_transform, get_args

from annotated_types import Ge, Gt, Le, MinLen
from pydantic import BeforeValidator, ConfigDict, Discriminator, GetCoreSchemaHandler, Tag, ValidationInfo
from pydantic_core import CoreSchema, PydanticKnownError, PydanticOmit, core_schema

from gateway.config import secrets
from gateway.config.address import Address
from gateway.config.keys import PrivateKey, PublicKey

T = TypeVar("T")

TEN_YEARS = 315_360_000


class Reading(NamedTuple):
    """The context of a validation."""

    base: Path  # where relative paths start
    need_secrets: bool
    secret_files: set[Path]  # those that are named, as they are met


class Table:
    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    __pydantic_config__: ClassVar[ConfigDict] = {"strict": True, "extra": "forbid", "regex_engine": "python-re"}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """Only its keys are strict: a strict dataclass would take nothing but an instance."""
        schema = handler(source)
        handler.resolve_ref_schema(schema)["strict"] = False  # type: ignore[index]
        return schema


def key(description: str, *, default: Any = MISSING, factory: Any = MISSING, **constraints: object) -> Any:
    """A key of a table. With no default it is required. `constraints` are those of pydantic's `Field`."""
    return field(default=default, default_factory=factory, metadata={"description": description, **constraints})


@dataclass_transform(kw_only_default=True, field_specifiers=(key,))
def table(*, frozen: bool) -> Callable[[type[T]], type[T]]:
    return dataclass(frozen=frozen, kw_only=True, slots=True)


def _call(step: Callable[[Any, Reading], object], value: object, info: ValidationInfo[Reading]) -> object:
    try:
        return step(value, info.context)
    except RuntimeError:  # from `expanduser`
        raise ValueError("the home folder after `~` is not known; write the whole path") from None


class Read:
    """Makes a value of what is written. `read` raises ValueError("the cause; the fix"), and `form` is for editors."""

    def __init__(self, read: Callable[[Any, Reading], object], form: dict[str, Any] | None) -> None:
        self._read, self._form = read, form

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(partial(_call, self._read))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: object) -> dict[str, Any]:
        if self._form is None:
            raise PydanticOmit
        return dict(self._form)


class Then:
    """Checks or converts a value that is valid so far. `step` raises ValueError("the cause; the fix")."""

    def __init__(self, step: Callable[[Any, Reading], object]) -> None:
        self._step = step

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_after_validator_function(partial(_call, self._step), handler(source))


class WrittenAs:
    """The type that the file has in place of the field's. `spell` is given the arguments of the field's type."""

    def __init__(self, spell: Callable[..., object]) -> None:
        self._spell = spell

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return handler.generate_schema(self._spell(*get_args(source)))


def must(test: Callable[[Any], object], otherwise: str) -> Then:
    def check(value: object, _: Reading) -> object:
        if value is secrets.UNREADABLE or test(value):
            return value
        raise ValueError(otherwise)

    return Then(check)


def one_of(choose: Callable[[object], int]) -> WrittenAs:
    """For a union: only the member at the index that `choose` gives is tried, so its errors come alone."""

    def spell(*members: Any) -> object:
        tagged = (Annotated[member, Tag(str(index))] for index, member in enumerate(members))
        return Annotated[reduce(or_, tagged), Discriminator(lambda value: str(choose(value)))]

    return WrittenAs(spell)


def _as_list(item: Any, _: object) -> object:
    return list[item]


def _as_one_or_list(item: Any, _: object) -> object:
    return Annotated[
        list[item], BeforeValidator(lambda one: one if isinstance(one, list) else [one], item | list[item])
    ]


def _as_tables(item: Any, _: object) -> object:
    return dict[str, item]


def _with_names(tables: dict[str, Any], _: Reading) -> tuple[Any, ...]:
    return tuple(replace(one, name=name) for name, one in tables.items())


def _not_a_key(value: object, _: Reading) -> NoReturn:
    raise PydanticKnownError("extra_forbidden")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("it is not a string; write it in quotes")
    return value


def read_path(value: object, reading: Reading) -> Path:
    return reading.base / Path(_text(value)).expanduser()


def _read_secret(value: object, reading: Reading) -> secrets.Secret:
    try:
        return secrets.resolve(value, reading.base, reading.secret_files)
    except (ValueError, RuntimeError):
        if reading.need_secrets:
            raise
        return secrets.UNREADABLE


def _key_reader(kind: type[PrivateKey | PublicKey]) -> Read:
    def read(value: object, reading: Reading) -> object:
        try:
            return kind(secrets.resolve(value, reading.base, reading.secret_files).value)
        except (ValueError, RuntimeError):
            if reading.need_secrets:
                raise
            return object.__new__(kind)  # a client never uses it

    return Read(read, _SECRET)


_STRING = {"type": "string"}
_SECRET = {
    "anyOf": [
        _STRING,
        *(
            {
                "type": "object",
                "properties": {source: {**_STRING, "description": description}},
                "required": [source],
                "additionalProperties": False,
            }
            for source, description in (
                ("env", "The environment variable that holds the secret."),
                ("file", "The file that holds the secret."),
                ("credential", "The systemd credential that holds the secret."),
            )
        ),
    ]
}
_TO_TUPLE = Then(lambda items, _: tuple(items))

Many = Annotated[tuple[T, ...], WrittenAs(_as_list), _TO_TUPLE]
OneOrMany = Annotated[tuple[T, ...], WrittenAs(_as_one_or_list), _TO_TUPLE]
Named = Annotated[tuple[T, ...], WrittenAs(_as_tables), Then(_with_names)]  # [section.NAME]
FilledIn = Annotated[T, Read(_not_a_key, None)]  # by the loader, so the file cannot set it

Name = Annotated[str, MinLen(1)]
Size = Annotated[int, Gt(0)]
Secs = Annotated[float, Gt(0), Le(TEN_YEARS)]
SecsOrZero = Annotated[float, Ge(0), Le(TEN_YEARS)]
Fraction = Annotated[float, Ge(0), Le(1)]
GivenPath = Annotated[Path, Read(read_path, _STRING)]
GivenAddress = Annotated[Address, Read(lambda value, reading: Address(_text(value), reading.base), _STRING)]
GivenSecret = Annotated[secrets.Secret, Read(_read_secret, _SECRET)]
GivenPrivateKey = Annotated[PrivateKey, _key_reader(PrivateKey)]
GivenPublicKey = Annotated[PublicKey, _key_reader(PublicKey)]
