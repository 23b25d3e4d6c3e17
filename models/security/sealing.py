"""The time that AES-GCM on the GPU adds to a route: on the cipher engine, on SMs, and with ready pads."""

from dataclasses import dataclass, replace

import numpy as np

from rackcast.models.columns import Array, Columns
from rackcast.models.network.phases import Load, Phase, Route, streaming_time_s
from rackcast.models.security.cipher_work import TAG_BYTES, CipherWork, cipher_work


@dataclass(frozen=True)
class Ciphers:
    """What a GPU has to seal and open with."""

    terms: Columns  # of Terms
    sm_share: Array
    pad_share: Array = 0.0  # of the cipher bytes, those whose keystream was made while the GPU was idle
    is_settled: bool = False  # both shares were chosen for the step at hand
    displaces_compute: bool = True  # false only in a lower bound

    @property
    def sm_bytes_per_s(self) -> Array:
        """The whole GPU's rate without pads: keystream, then GHASH."""
        return 1 / (1 / self.terms.aes_bytes_per_s + 1 / self.terms.ghash_bytes_per_s)

    def usable_pad_share(self, size_bytes: Array) -> Array:
        """One transfer can't use more pads than the buffer holds, and only SMs can apply them."""
        buffered_share = self.terms.pad_buffer_bytes / np.maximum(size_bytes, 1)
        return (self.sm_share > 0) * np.minimum(self.pad_share, buffered_share)

    def time_s(self, size_bytes: Array, pad_bytes: Array) -> Array:
        """The engine and the SMs share the bytes. GHASH, the keystream still to make, or HBM binds."""
        terms, sm_bytes_per_s = self.terms, self.sm_bytes_per_s
        authenticate_s = size_bytes / (terms.engine_bytes_per_s + self.sm_share * terms.ghash_bytes_per_s)
        bytes_per_s = terms.engine_bytes_per_s + self.sm_share * sm_bytes_per_s
        saved_s_per_pad_byte = sm_bytes_per_s / terms.aes_bytes_per_s / bytes_per_s
        hbm_s_per_byte = 1 / terms.hbm_bytes_per_s
        # Once HBM binds, reading more pads would only cost time.
        useful_share = (1 / bytes_per_s - 2 * hbm_s_per_byte) / (saved_s_per_pad_byte + hbm_s_per_byte)
        pad_bytes = np.minimum(pad_bytes, np.maximum(useful_share, 0) * size_bytes)
        encrypt_s = size_bytes / bytes_per_s - pad_bytes * saved_s_per_pad_byte
        memory_s = (2 * size_bytes + pad_bytes) * hbm_s_per_byte
        return np.maximum(np.maximum(authenticate_s, encrypt_s), memory_s)


def _sealed_phase(phase: Phase, work: CipherWork, ciphers: Ciphers, pad_share: Array) -> Phase:
    terms, applies = ciphers.terms, ciphers.terms.seals_on_gpu
    records = np.where(terms.pipelined, work.records_per_message(terms.record_bytes), 1)
    wire_ratio = 1 + applies * TAG_BYTES * records / np.maximum(work.message_bytes, 1)
    wires = tuple(Load(load.link, load.size_bytes * wire_ratio, load.bytes_per_s) for load in phase.loads)
    size_bytes = applies * work.size_bytes
    cipher_s = ciphers.time_s(size_bytes, pad_share * size_bytes)
    # The faster of cipher and wire hides behind the slower, but for one record.
    unhidden_s = np.minimum(streaming_time_s(wires), cipher_s) / records
    with np.errstate(invalid="ignore"):
        bytes_per_s = np.where(cipher_s > 0, size_bytes / cipher_s, terms.engine_bytes_per_s)
    # The SM load's time is in whole-GPU seconds, which is what compute beside it loses.
    sm_load = Load("sms", size_bytes * ciphers.sm_share, bytes_per_s)
    return replace(
        phase,
        latency_s=phase.latency_s + applies * work.stages * terms.stage_latency_s + unhidden_s,
        loads=(*wires, Load("cipher", size_bytes, bytes_per_s), sm_load),
    )


def sealed(route: Route, size_bytes: Array, ciphers: Ciphers) -> Route:
    works = cipher_work(route, size_bytes)
    pad_share = ciphers.usable_pad_share(sum(work.size_bytes for work in works))
    pairs = zip(route.phases, works, strict=True)
    return replace(route, phases=tuple(_sealed_phase(*pair, ciphers, pad_share) for pair in pairs))
