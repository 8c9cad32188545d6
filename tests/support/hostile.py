"""Strategies that damage valid messages. `LDP_FUZZ_FACTOR=50` runs fifty times the examples, and new ones each time."""

import json
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_FACTOR = int(os.environ.get("LDP_FUZZ_FACTOR", 1))
TIMEOUT_SECS = 120 * _FACTOR


def examples(count):
    return settings(max_examples=count * _FACTOR, derandomize=_FACTOR == 1, suppress_health_check=list(HealthCheck))


class Verbatim(str):
    """JSON, or nearly, that Python would not write."""


_ODD_TEXTS = ["", " ", "\0", "a\0b", "\ud800", "x\udfff", "\r\nX: y", "..", "../a", "-a", "%", "'\"\\", "\u2028", "😀"]
_ODD_TEXTS += ["\ufeff", "x" * 300, "\u0663", "²", "9" * 30, "9" * 5000, "-1", "1e999", "nan", "null", "{0}%s", "~a"]
_ODD_TIMES = ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2020-01-01T00:00:00", "2016-12-31T23:59:60Z"]
_ODD_NUMBERS = [0, -1, 1, 2**31, 2**53 + 1, 2**63 - 1, 2**63, 2**64, -(2**63) - 1, 10**400, 0.5, -0.0, 1e308, 5e-324]
_VERBATIM = ["1e999", "-1e999", "NaN", "9" * 5000, "1e-" + "9" * 30, *("[" * n + "]" * n for n in (60, 190, 3000))]

TEXTS = st.sampled_from(_ODD_TEXTS + _ODD_TIMES) | st.text(max_size=8)
SCALARS = st.one_of(TEXTS, st.sampled_from(_ODD_NUMBERS), st.sampled_from([None, True, False, [], {}]))
VALUES = st.one_of(
    SCALARS,
    SCALARS,
    st.sampled_from(_VERBATIM).map(Verbatim),
    st.lists(SCALARS, max_size=2),
    st.dictionaries(TEXTS, SCALARS, max_size=2),
)
_GONE = object()


def encode(value):
    if isinstance(value, dict):
        return b"{%s}" % b",".join(encode(key) + b":" + encode(item) for key, item in value.items())
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(encode, value))
    return (value if isinstance(value, Verbatim) else json.dumps(value)).encode()


@st.composite
def changed(draw, document, values=VALUES):
    """The document with up to three members replaced, renamed or left out. Most changes keep the member's type."""
    for _ in range(draw(st.integers(0, 3))):
        if not (places := list(_places(document))):
            break
        path, old = draw(st.sampled_from(places))
        alike = TEXTS if type(old) is str else st.sampled_from(_ODD_NUMBERS) if type(old) in (int, float) else values
        new = draw([alike, alike, values, values, st.just(_GONE)][draw(st.integers(0, 4))])
        document = _replaced(document, path, new, draw(TEXTS) if draw(st.integers(0, 9)) == 9 else None)
    return document


@st.composite
def torn(draw, data):
    """Mostly the same bytes, and otherwise with a stretch of them replaced."""
    if draw(st.integers(0, 5)) < 5:
        return data
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.sampled_from([0, 1, 5, len(data)])) :]


def damaged(*documents):
    return st.sampled_from(documents).flatmap(changed).map(encode).flatmap(torn)


def _places(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield (*path, key), member
        yield from _places(member, (*path, key))


def _replaced(holder, path, new, name):
    key, *rest = path
    copy = holder.copy()
    if rest:
        copy[key] = _replaced(holder[key], rest, new, name)
    elif new is _GONE:
        del copy[key]
    elif name is not None and isinstance(copy, dict):
        copy[name] = copy.pop(key)
    else:
        copy[key] = new
    return copy
