"""One rank's session: the fresh identity that a group agrees on, and the keys derived from it."""

import os
import secrets
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from rackcast.models.errors import InputError
from rackcast.models.security.protocol.transport import ProtocolError, Transport
from rackcast.models.units import MIB

KEY_BYTES = 32
CONTRIBUTION_BYTES = 32
REKEY_BYTES = 2**40  # assumed; one key keeps a 2^-50 advantage for about 12 TB (aead_limits)
_KEY_LABEL = struct.Struct(">16sIHH")


class CipherEvent(NamedTuple):
    """One record sealed or opened, for an observer that counts work or audits nonces."""

    kind: Literal["seal", "open"]
    key_digest: bytes
    nonce: bytes
    size_bytes: int


class Session:
    """Never save or copy one: a restored counter repeats nonces. After a restart, agree on a new session."""

    def __init__(
        self,
        transport: Transport,
        secret: bytes,
        *,
        record_bytes: int = MIB,
        rekey_bytes: int = REKEY_BYTES,
        observer: Callable[[CipherEvent], None] | None = None,
    ) -> None:
        if len(secret) < KEY_BYTES:
            raise InputError(f"The group's secret has {len(secret)} bytes. Give at least {KEY_BYTES}.")
        if not 0 < record_bytes <= rekey_bytes:
            raise InputError(f"record_bytes is {record_bytes}. Give a size from 1 to {rekey_bytes}.")
        self.transport = transport
        self.record_bytes = record_bytes
        self.rekey_bytes = rekey_bytes
        self.observer = observer
        self._secret = secret
        self._process = os.getpid()
        self._aborted = False
        self._communicators: Counter[tuple[int, ...]] = Counter()
        self.identity = self._agree()

    def _peers(self) -> list[int]:
        return [rank for rank in range(self.transport.ranks) if rank != self.transport.rank]

    def _agree(self) -> bytes:
        # A rank takes its own contribution from memory, so no replay can give it an old identity.
        own = secrets.token_bytes(CONTRIBUTION_BYTES)
        for peer in self._peers():
            self.transport.send(peer, own)
        contributions = [self.transport.receive(peer) for peer in self._peers()]
        contributions.insert(self.transport.rank, own)
        if any(len(contribution) != CONTRIBUTION_BYTES for contribution in contributions):
            self.abort()
            raise ProtocolError("a contribution to the session has the wrong length")
        return sha256(b"".join(contributions)).digest()

    def next_communicator(self, members: Sequence[int]) -> bytes:
        """An identity that every member derives alike, and that no other communicator has."""
        ordinal = self._communicators[tuple(members)]
        self._communicators[tuple(members)] += 1
        return sha256(struct.pack(f">Q{len(members)}H", ordinal, *members)).digest()[:16]

    def derive_key(self, communicator: bytes, epoch: int, origin: int, destination: int) -> bytes:
        label = _KEY_LABEL.pack(communicator, epoch, origin, destination)
        return HKDF(SHA256(), KEY_BYTES, salt=self.identity, info=label).derive(self._secret)

    def check_usable(self) -> None:
        if self._aborted:
            raise ProtocolError("this session was aborted; agree on a new one")
        if os.getpid() != self._process:
            raise ProtocolError("a forked process would repeat its parent's nonces; agree on a new session")

    def abort(self) -> None:
        """Discard the session. An empty frame can't be authentic, so peers that wait on us stop too."""
        if not self._aborted:
            self._aborted = True
            for peer in self._peers():
                self.transport.send(peer, b"")

    def __getstate__(self) -> None:
        raise ProtocolError("a copy of a session would repeat its nonces; agree on a new session")
