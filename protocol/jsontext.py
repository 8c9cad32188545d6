"""JSON from peers: checked once, with payloads kept as the bytes that were sent."""

import json
import math
import re
import secrets
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder

T = TypeVar("T")
S = TypeVar("S", bound=Struct)

BOM = b"\xef\xbb\xbf"
NULL = Raw(b"null")
encode = msgspec.json.Encoder(decimal_format="number").encode

_ANY = Decoder()
_EXACT = Decoder(float_hook=Decimal)
_RAW = Decoder(Raw)
_FIELDS = Decoder(dict[str, Raw])
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_SQUARE = bytes.maketrans(b"{}", b"[]")
# Escaped backslashes and whole pairs are matched only to be stepped over.
_SURROGATE = re.compile(rb"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u(d[89a-f][0-9a-f]{2})")
_MASK = secrets.token_hex(16)


class Malformed(Exception):
    """A peer's bytes are not the message that they should be, in whichever protocol."""


class JsonError(Malformed, ValueError):
    """The bytes are not JSON of the expected shape."""


class TooDeep(JsonError):
    """The JSON nests deeper than is allowed."""


def decode(data: bytes, decoder: Decoder[T], max_depth: int | None = None) -> T:
    """Parse `data`. A `Raw` field keeps its exact text; in a `str`, a lone surrogate becomes U+FFFD."""
    try:
        if not data.isascii():
            data.decode()  # msgspec does not look inside the values that it keeps raw
        value = _decode_with_surrogates(data, decoder)
    except UnicodeDecodeError as error:
        raise JsonError(f"not valid UTF-8 (byte {error.start})") from None
    except msgspec.DecodeError as error:
        raise JsonError(str(error)[:300]) from None
    except RecursionError:
        raise TooDeep("JSON is nested too deeply") from None
    if max_depth is not None and _deeper_than(data, max_depth):
        raise TooDeep(f"JSON is nested deeper than {max_depth} levels")
    return value


def loads(data: bytes | Raw, max_depth: int | None = None) -> Any:
    return decode(bytes(data), _ANY, max_depth)


def loads_damaged(data: bytes, max_depth: int) -> Any:
    """As `loads`, but a bad byte, a raw control character or a number that is none spoils only itself."""
    try:
        return loads(data, max_depth)
    except JsonError as error:
        try:
            mended = json.loads(data.decode(errors="replace"), strict=False, parse_constant=str, parse_float=_finite)
            return loads(json.dumps(mended).encode(), max_depth)
        except (ValueError, RecursionError):
            raise error from None


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def loose(value: Raw) -> Any:
    """The value, or None if it has a number that Python cannot hold."""
    try:
        return loads(value)
    except JsonError:
        return None


def raw(value: object) -> Raw:
    return Raw(encode(value))


def validated(data: bytes) -> Raw:
    return decode(data, _RAW)


def is_string(value: Raw) -> bool:
    return memoryview(value)[0] == ord('"')


def fields(value: Raw) -> dict[str, Raw]:
    """The members of an object, unparsed; none for any other JSON."""
    return decode(bytes(value), _FIELDS) if memoryview(value)[0] == ord("{") else {}


def readable(value: Raw) -> str:
    """A string as itself, and other JSON indented, with every digit kept."""
    try:
        parsed = decode(bytes(value), _EXACT)
    except (JsonError, ArithmeticError):
        return bytes(value).decode()
    return parsed if isinstance(parsed, str) else msgspec.json.format(encode(parsed)).decode()


def same(left: Raw, right: Raw) -> bool:
    """Whether two texts are one JSON value, whatever their spacing and key order."""
    if left == right:
        return True
    try:
        one, other = (msgspec.json.encode(_EXACT.decode(text), order="sorted") for text in (left, right))
    except (msgspec.DecodeError, ArithmeticError):
        return False
    return one == other


def salvage(shape: type[S], value: object) -> S:
    """Build `shape`, all of whose fields have defaults, from those members of `value` that are valid."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, shape)
    valid = {}
    for key in shape.__struct_encode_fields__:
        if isinstance(value, dict) and key in value:
            with suppress(msgspec.ValidationError):
                msgspec.convert({key: value[key]}, shape)
                valid[key] = value[key]
    return msgspec.convert(valid, shape)


def dig(value: object, *path: str) -> Any:
    """The member at `path` in nested objects, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _decode_with_surrogates(data: bytes, decoder: Decoder[T]) -> T:
    try:
        return decoder.decode(data)
    except msgspec.DecodeError:
        # JSON allows a lone surrogate and JavaScript writes them, but msgspec refuses: hide them from it.
        masked = _SURROGATE.sub(lambda found: _MASK.encode() + found[1] if found[1] else found[0], data)
        if masked == data:
            raise
    return cast(T, _unmask(decoder.decode(masked)))


def _unmask(value: object) -> object:
    if isinstance(value, Raw):
        return Raw(bytes(value).replace(_MASK.encode(), rb"\u"))
    if isinstance(value, str):
        return re.sub(_MASK + "....", "\ufffd", value) if _MASK in value else value
    if isinstance(value, list):
        return [_unmask(item) for item in value]
    if isinstance(value, dict):
        return {_unmask(key): _unmask(item) for key, item in value.items()}
    if isinstance(value, Struct):
        return type(value)(**{name: _unmask(getattr(value, name)) for name in value.__struct_fields__})
    return value


def _deeper_than(data: bytes, limit: int) -> bool:
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    skeleton = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_SQUARE, _NOT_STRUCTURE)
    brackets = b"".join(skeleton.replace(b'""', b"").split(b'"')[::2])
    for _ in range(limit):
        brackets = brackets.replace(b"[]", b"")  # each pass peels off the innermost level
    return bool(brackets)
