"""What a caller may use as an id."""

from gateway.model.codes import Code, Refusal


def id_fault(value: str, limit: int) -> Refusal | None:
    if len(value) > limit:
        return Refusal(Code.TOO_LARGE, f"is longer than {limit} characters (limits.id_chars)")
    if value in ("", ".", "..") or not value.isprintable() or "\ufffd" in value:
        return Refusal(Code.INVALID_MESSAGE, "must be printable text, and not empty, '.' or '..'")
    return None


def check_ids(limit: int, **ids: str | None) -> None:
    for name, value in ids.items():
        if value is not None and (fault := id_fault(value, limit)):
            raise Refusal(fault.code, f"{name} {fault.detail}")
