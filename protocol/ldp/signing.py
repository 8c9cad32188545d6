"""The reference HMAC, and the gate through which every message to or from one peer passes."""

import hmac
from datetime import UTC, datetime
from functools import lru_cache

from protocol import jsontext
from protocol.ldp import envelope as wire
from protocol.ldp.envelope import Envelope
from protocol.ldp.errors import BadSignature, InvalidMessage, StaleMessage

ALGORITHM = "hmac-sha256"
_GENERATION_SECS = 86_400
_SLOT_SECS, _MOST_SLOTS = 10, 10_000
_SIGNED_FIELDS: dict[type[wire.Body], tuple[str, ...]] = {
    wire.TaskSubmit: ("task_id", "skill"),
    wire.TaskResult: ("task_id",),
    wire.TaskUpdate: ("task_id",),
    wire.TaskFailed: ("task_id",),
    wire.TaskCancel: ("task_id",),
    wire.Hello: ("delegate_id",),
    wire.SessionAccept: ("session_id",),
    wire.SessionReject: ("reason",),
}


def signature_of(envelope: Envelope, secret: bytes) -> str:
    """The reference signature. It covers the routing fields only: not input, output, contract or config."""
    parts = [envelope.sender, envelope.to, envelope.session_id, envelope.timestamp, envelope.message_id]
    if envelope.nonce:
        parts.append(envelope.nonce)
    parts += [getattr(envelope.body, name) or "" for name in _SIGNED_FIELDS.get(type(envelope.body), ())] or [""]
    parts.append(envelope.body.type)
    mac = _keyed(secret).copy()
    mac.update("|".join(parts).encode())
    return mac.hexdigest()


@lru_cache(1024)
def _keyed(secret: bytes) -> hmac.HMAC:
    """Copying one costs a fraction of setting one up."""
    return hmac.new(secret, digestmod="sha256")


class Gate:
    """Signs what goes to one peer and checks what comes from it. Without a secret it lets everything by."""

    def __init__(
        self,
        secret: bytes | None,
        clock_skew_secs: float = 60,
        remembered: int = 100_000,
        *,
        signed_whole: bool = False,
        after: "Gate | None" = None,
    ) -> None:
        """With `signed_whole`, the caller checks a signature of its own, so time and replay count without a secret.

        It still knows the messages that the gate it comes `after` has seen.
        """
        self._signed_whole = signed_whole
        self._secret = secret
        self._skew = clock_skew_secs
        self._remembered = remembered
        self._seen: _Seen = after._seen if after else _Seen()

    def seal(self, envelope: Envelope) -> bytes:
        if self._secret is not None:
            envelope.signature = signature_of(envelope, self._secret)
            envelope.signature_algorithm = ALGORITHM
        return jsontext.encode(envelope)

    def admit(self, envelope: Envelope, now: datetime, asked_at: datetime | None = None) -> bool:
        """Check the signature, then the timestamp; return False for a replay, which some messages may be.

        A reply may be from any time since its request was sent, at `asked_at`, as it can wait long to be read.
        """
        if self._secret is not None:
            self._check_signature(envelope, self._secret)
        elif not self._signed_whole:
            return True
        sent, clock = _seconds(envelope.timestamp), now.timestamp()
        earliest, latest = sorted((clock, asked_at.timestamp())) if asked_at else (clock, clock)
        if (off := max(earliest - sent, sent - latest)) > self._skew:
            raise StaleMessage(f"the timestamp is {off:.0f} s off this clock, and {self._skew:g} s of skew are allowed")
        # A reply names what its request named, so it cannot be an older one that has been forgotten.
        is_doubtful = not asked_at and self._seen.may_have_forgotten(sent)
        return not is_doubtful and self._seen.is_new(envelope, sent, clock, self._remembered)

    def _check_signature(self, envelope: Envelope, secret: bytes) -> None:
        if not envelope.signature:
            raise BadSignature("the message is not signed")
        if envelope.signature_algorithm and envelope.signature_algorithm != ALGORITHM:
            raise BadSignature(f"the signature algorithm must be {ALGORITHM}")
        if not hmac.compare_digest(envelope.signature.encode(), signature_of(envelope, secret).encode()):
            raise BadSignature("the signature does not match the shared secret")


class _Seen:
    """Message ids, kept in two generations so that forgetting costs nothing per message.

    They are kept for far longer than the skew, as a clock that is set back makes old messages fresh again. Of what is
    forgotten the times remain, and a message from one of those is taken for a replay.
    """

    def __init__(self) -> None:
        self._young = _Generation(0)
        self._old = _Generation(0)
        self._forgotten: dict[float, float] = {}  # by slot of time, the newest
        self._forgotten_until = 0.0

    def may_have_forgotten(self, sent: float) -> bool:
        return sent <= self._forgotten_until or sent <= self._forgotten.get(sent // _SLOT_SECS, 0)

    def is_new(self, envelope: Envelope, sent: float, clock: float, most_marks: int) -> bool:
        marks, young = {hash(envelope.message_id)}, self._young
        if envelope.nonce:
            marks.add(hash(("nonce", envelope.nonce)))
        if not (marks.isdisjoint(young.marks) and marks.isdisjoint(self._old.marks)):
            return False
        if abs(clock - young.began) > _GENERATION_SECS or len(young.marks) >= most_marks:
            self._forget(self._old)
            self._old, self._young = young, _Generation(clock)
            young = self._young
        young.marks |= marks
        _note(young.newest, sent)
        return True

    def _forget(self, generation: "_Generation") -> None:
        for sent in generation.newest.values():
            _note(self._forgotten, sent)
        for slot in sorted(self._forgotten)[:-_MOST_SLOTS]:
            self._forgotten_until = max(self._forgotten_until, self._forgotten.pop(slot))


class _Generation:
    def __init__(self, began: float) -> None:
        self.began = began
        self.newest: dict[float, float] = {}  # by slot of time
        self.marks: set[int] = set()


def _note(newest: dict[float, float], sent: float) -> None:
    if sent > newest.get(slot := sent // _SLOT_SECS, 0):
        newest[slot] = sent


def _seconds(timestamp: str) -> float:
    try:
        moment = datetime.fromisoformat(timestamp)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise InvalidMessage("the timestamp is not an RFC 3339 time") from None
