"""Text as people's editors and shells save it."""

import codecs


def decode_saved(data: bytes) -> str:
    """UTF-8 with or without a BOM, or UTF-16 with one. Raises UnicodeError."""
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
