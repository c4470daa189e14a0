"""Signed tokens, and the keys that sign them.

A token is `base64url(payload + HMAC-SHA256(payload))`, where the payload is a msgpack map that says
who is calling. A narrower key, derived from a root key, signs for one audience or tenant only.
"""

import base64
import hmac
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgpack

from telha.errors import invalid_input

Audience = Literal["app", "mcp", "admin", "worker", "clarify", "connector", "operator"]

_TENANT, _WORKER = ("tid", "oid"), ("wid",)
_CLAIMS: dict[Audience, tuple[str, ...]] = {
    "app": _TENANT,
    "mcp": _TENANT,
    "admin": _TENANT,
    "worker": _WORKER,
    "clarify": _WORKER,
    "operator": _WORKER,
    "connector": _TENANT + _WORKER,
}
_ID = re.compile(r"[A-Za-z0-9._:@-]{1,64}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# Any server takes a token for 30 s, however short its `grpc.token_ttl`.
_RENEWAL_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Identity:
    """Who is calling. A token carries only the ids that its audience takes."""

    audience: Audience = "app"
    tenant: str = "default"
    organization: str = "default"
    worker_id: str = "telha"
    subject: str | None = None
    """Whom the token is for. Its commits have this actor, whatever their requests say."""

    def __post_init__(self) -> None:
        if self.audience not in _CLAIMS:
            raise invalid_input(f"{self.audience!r} is not an audience", f"Use one of {', '.join(_CLAIMS)}.")
        if self.subject is not None and not 0 < len(self.subject.encode()) <= 255:
            raise invalid_input("a subject must be 1 to 255 bytes")
        for field in ("tenant", "organization", "worker_id"):
            value = getattr(self, field)
            if not _ID.fullmatch(value):
                raise invalid_input(f"the {field} {value!r} is not 1 to 64 of A-Z a-z 0-9 . _ : @ -")
            if _UUID.fullmatch(value):
                object.__setattr__(self, field, value.lower())

    def claims(self) -> dict[str, str]:
        ids = {"tid": self.tenant, "oid": self.organization, "wid": self.worker_id}
        return {name: ids[name] for name in _CLAIMS[self.audience]}


class Key:
    """A root or narrow key: 32 bytes, written in hexadecimal. `repr` hides it."""

    __slots__ = ("_secret",)

    def __init__(self, hexadecimal: str) -> None:
        if not re.fullmatch(r"[0-9A-Fa-f]{64}", hexadecimal.strip()):
            raise invalid_input("a key is 64 hexadecimal digits")
        self._secret = bytes.fromhex(hexadecimal)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """The first key of a file, which is the one that signs."""
        try:
            return cls(Path(path).read_text("utf-8-sig").strip().partition("\n")[0])
        except OSError as error:
            guidance = "`telha serve` makes a key when it first starts. To use another, set TELHA_KEY_FILE."
            raise invalid_input(f"cannot read the key in {path}: {error.strerror}", guidance) from None
        except ValueError:
            raise invalid_input(f"{path} does not start with a key of 64 hexadecimal digits") from None

    def hex(self) -> str:
        return self._secret.hex()

    def for_audience(self, audience: Audience) -> "Key":
        """From a root key, the key that signs for one audience only."""
        return self._derive(f"telha.v1/{audience}")

    def for_identity(self, identity: Identity) -> "Key":
        """From a root key, the narrowest key that signs for `identity`."""
        key, claims = self.for_audience(identity.audience), identity.claims()
        return key._derive("/".join(claims.values())) if "tid" in claims else key

    def sign(self, identity: Identity, issued_at_seconds: int | None = None) -> str:
        """A token, issued now unless told otherwise."""
        issued = int(time.time()) if issued_at_seconds is None else issued_at_seconds
        claims = identity.claims() | ({} if identity.subject is None else {"sub": identity.subject})
        payload: bytes = msgpack.packb({"v": 1, **claims, "iat": issued, "aud": identity.audience})
        return base64.urlsafe_b64encode(payload + self._tag(payload)).rstrip(b"=").decode()

    def _derive(self, purpose: str) -> "Key":
        return Key(self._tag(purpose.encode()).hex())

    def _tag(self, message: bytes) -> bytes:
        return hmac.digest(self._secret, message, "sha256")

    def __repr__(self) -> str:
        return "Key(…)"


class Signer:
    """Gives the metadata of a call, with a token that it keeps fresh."""

    def __init__(self, key: Key, identity: Identity) -> None:
        self._key, self._identity = key, identity
        self._latest: tuple[int, tuple[tuple[str, str], ...]] = (0, ())

    def metadata(self) -> tuple[tuple[str, str], ...]:
        issued, metadata = self._latest
        now = time.time()
        if not 0 <= now - issued < _RENEWAL_SECONDS:
            metadata = (("x-telha-token", self._key.sign(self._identity, int(now))),)
            self._latest = (int(now), metadata)
        return metadata
