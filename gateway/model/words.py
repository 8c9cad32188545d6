"""Text as the words by which it can be found, and as a title."""

import re
import unicodedata
from itertools import islice

from msgspec import Raw

from gateway.model.vocabulary import as_text

_UNSPACED = (
    "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # scripts with no spaces, in which each character counts as a word
)
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_READ_CHARS, _MOST_WORDS, _WORD_CHARS = 2**18, 5000, 40
_TITLE_CHARS, _PARSED_BYTES = 60, 16 * 1024


def words_in(text: str) -> list[str]:
    """Each once, without case or accents."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", text[:_READ_CHARS])).casefold()
    return list(islice(dict.fromkeys(word[:_WORD_CHARS] for word in _WORD.findall(plain)), _MOST_WORDS))


def rough_text(start: bytes) -> str:
    """From the start of some JSON that is too large to be parsed for this. Its escapes become spaces."""
    return re.sub(r"\\(u....|.)", " ", start.decode(errors="ignore").lstrip('"'))


def label_word(label: str) -> str:
    """`KEY` or `KEY=VALUE`, as a word that no text holds."""
    return f"#{label[:500]}"


def title_from(text: str) -> str | None:
    flat = " ".join(text[: 20 * _TITLE_CHARS].split())
    flat = flat if flat.isprintable() else "".join(filter(str.isprintable, flat))
    return (flat if len(flat) <= _TITLE_CHARS else flat[: _TITLE_CHARS - 1].rstrip() + "…") or None


def title_of(input: Raw) -> str | None:
    """Of a large input, only the start is read."""
    return title_from(as_text(input) if len(input) <= _PARSED_BYTES else rough_text(bytes(memoryview(input)[:1000])))
