"""Measure AES-256-CTR, GHASH and keystream XOR on shares of an NVIDIA GPU's SMs, after checking every output.

    python benchmarks/gpu/cipher_rates.py FOLDER

Needs a GPU with 128 KiB of shared memory an SM (A100 or later), CuPy and PyTorch. Writes cipher_rates.csv,
and cipher_contention.csv: what a matrix product loses while those SMs make keystream.
"""

import csv
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cupy as cp
import numpy as np
import torch
from cipher_tables import HASH_LANES, first_round_table, hash_tables, round_keys
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from rackcast.models.security.protocol.keystream import BLOCK_BYTES, Keystream, field_product, hash_key
from rackcast.models.units import GB, MIB, MS

THREADS = 1024
SHARED_BYTES = 128 * 1024
RECORDS_PER_SM = 16
SM_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
REPEATS = 15
MATMUL_SIZE = 8192
MATMULS = 40
KEYSTREAM_PASSES = 200  # long enough to outlast the matrix products
Row = dict[str, object]


class Kernels:
    """The kernels under one random key, with buffers for the whole GPU's records."""

    def __init__(self, sms: int) -> None:
        random = np.random.default_rng(0)
        self.key, self.nonce_prefix = random.bytes(32), random.bytes(8)
        self.module = cp.RawModule(code=Path(__file__).with_suffix(".cu").read_text())
        self._set_constant("round_keys", round_keys(self.key).tobytes())
        self._set_constant("nonce_prefix", self.nonce_prefix)
        self.round_table = cp.asarray(first_round_table())
        self.hash_tables = [cp.asarray(table) for table in hash_tables(hash_key(self.key))]
        records = sms * RECORDS_PER_SM
        self.data = cp.asarray(np.frombuffer(random.bytes(records * MIB), np.uint8).reshape(records, MIB))
        self.keystream, self.out = cp.zeros_like(self.data), cp.zeros_like(self.data)
        self.digests = cp.zeros((records, HASH_LANES // 32, BLOCK_BYTES), cp.uint8)

    def _set_constant(self, name: str, value: bytes) -> None:
        constant = cp.ndarray((len(value),), cp.uint8, self.module.get_global(name))
        constant.set(np.frombuffer(value, np.uint8))

    def launch(self, name: str, sms: int, passes: int = 1) -> None:
        records = np.uint32(sms * RECORDS_PER_SM)
        arguments = {
            "keystream": (self.round_table, self.keystream, records, np.uint32(passes)),
            "aes_ctr": (self.round_table, self.data, self.out, records),
            "keystream_xor": (self.keystream, self.data, self.out, records),
            "ghash": (*self.hash_tables, self.out, self.digests, records),
            "keystream_seal": (*self.hash_tables, self.keystream, self.data, self.out, self.digests, records),
        }[name]
        kernel = self.module.get_function(name)
        kernel.max_dynamic_shared_size_bytes = SHARED_BYTES
        kernel((sms,), (THREADS,), arguments, shared_mem=SHARED_BYTES)

    def run(self, names: tuple[str, ...], sms: int) -> None:
        for name in names:
            self.launch(name, sms)

    def check(self, names: tuple[str, ...], sms: int) -> None:
        """Fail unless these kernels give `cryptography`'s ciphertext and tag for every record."""
        for buffer in (self.keystream, self.out, self.digests):
            buffer.fill(0)
        self.run(names, sms)
        for record in range(sms * RECORDS_PER_SM):
            nonce = self.nonce_prefix + record.to_bytes(4)
            # The host adds the length block and the mask: one multiplication for 65,536 on the GPU.
            digest = int.from_bytes(np.bitwise_xor.reduce(self.digests[record].get()).tobytes())
            tag = field_product(digest ^ 8 * MIB, hash_key(self.key)) ^ Keystream(self.key, nonce, 0).tag_mask
            expected = AESGCM(self.key).encrypt(nonce, self.data[record].get().tobytes(), None)
            if self.out[record].get().tobytes() + tag.to_bytes(BLOCK_BYTES) != expected:
                raise SystemExit(f"{' + '.join(names)} on {sms} SMs differs from AESGCM at record {record}")
        print(f"{' + '.join(names)} equals AESGCM on {sms * RECORDS_PER_SM} records", flush=True)


def seconds(work: Callable[[], object]) -> float:
    start, stop = cp.cuda.Event(), cp.cuda.Event()
    start.record()
    work()
    stop.record()
    stop.synchronize()
    return float(cp.cuda.get_elapsed_time(start, stop)) * MS


def rates(kernels: Kernels, sm_counts: list[int]) -> Iterator[Row]:
    operations = {
        name: (name,) for name in ("keystream", "aes_ctr", "ghash", "keystream_xor", "keystream_seal")
    }
    for operation, names in (operations | {"seal": ("aes_ctr", "ghash")}).items():
        for sms in sm_counts:
            size_bytes = sms * RECORDS_PER_SM * MIB
            kernels.run(names, sms)
            times_s = [seconds(partial(kernels.run, names, sms)) for _ in range(REPEATS)]
            yield {
                "operation": operation,
                "sms": sms,
                "size_bytes": size_bytes,
                "throughput_gb_s": round(size_bytes / statistics.median(times_s) / GB, 1),
                "lowest_gb_s": round(size_bytes / max(times_s) / GB, 1),
                "highest_gb_s": round(size_bytes / min(times_s) / GB, 1),
            }


def contention(kernels: Kernels, sm_counts: list[int]) -> Iterator[Row]:
    left, right = torch.randn(2, MATMUL_SIZE, MATMUL_SIZE, dtype=torch.bfloat16, device="cuda")
    product = torch.empty_like(left)
    side = cp.cuda.Stream(non_blocking=True)

    def multiply() -> None:
        for _ in range(MATMULS):
            torch.matmul(left, right, out=product)

    def beside_pads_s(sms: int) -> float:
        cp.cuda.Device().synchronize()
        if sms:
            with side:
                kernels.launch("keystream", sms, KEYSTREAM_PASSES)
        time_s = seconds(multiply)
        if sms and side.done:
            raise SystemExit("The keystream finished before the matrix products. Raise KEYSTREAM_PASSES.")
        return time_s / MATMULS

    multiply()
    for sms in (0, *sm_counts):
        time_s = statistics.median(beside_pads_s(sms) for _ in range(3))
        yield {"cipher_sms": sms, "matmul_size": MATMUL_SIZE, "matmul_ms": round(time_s / MS, 4)}


def write_table(path: Path, device: Row, rows: Iterator[Row]) -> None:
    table = [device | row for row in rows]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(table)
    print(path.read_text(), flush=True)


def main(folder: Path) -> None:
    properties = cp.cuda.runtime.getDeviceProperties(0)
    all_sms = properties["multiProcessorCount"]
    device = {"device": properties["name"].decode(), "device_sms": all_sms}
    sm_counts = [round(share * all_sms) for share in SM_SHARES]
    kernels = Kernels(all_sms)
    for sms in (sm_counts[0], all_sms):
        for names in (
            ("aes_ctr", "ghash"),
            ("keystream", "keystream_xor", "ghash"),
            ("keystream", "keystream_seal"),
        ):
            kernels.check(names, sms)
    write_table(folder / "cipher_rates.csv", device, rates(kernels, sm_counts))
    write_table(folder / "cipher_contention.csv", device, contention(kernels, sm_counts[:5]))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
