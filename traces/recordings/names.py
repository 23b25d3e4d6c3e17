"""What the names of kernels, runtime calls, collectives and data types mean."""

import re
from functools import lru_cache

from rackcast.models.simulation.replay.recording import Call, Exchange, Kind

_NCCL_KERNEL = re.compile(r"[nr]ccl\w*Kernel")
_ATTENTION = re.compile(r"flash|fmha|attention|attn|sdpa", re.IGNORECASE)
# cuBLAS, CUTLASS, cuDNN, rocBLAS and MIOpen. Convolutions run on the same units, so they count.
_GEMM = re.compile(
    r"gemm|gemv|nvjet|xmma|matmul|cutlass|Cijk_|scudnn|conv(?!ert)|[wd]grad|triton_tem_", re.IGNORECASE
)
# Triton names a pointwise or reduction kernel after the operators around it, GEMMs included.
_FUSED_ELEMENTWISE = ("triton_poi_", "triton_red_", "triton_per_")

# Searched in lower-case names without underscores. First match wins.
_EXCHANGES = (
    ("allreduce|barrier", Exchange.ALL_REDUCE),
    ("allgather", Exchange.ALL_GATHER),
    ("reducescatter", Exchange.REDUCE_SCATTER),
    ("alltoall", Exchange.ALL_TO_ALL),
    ("broadcast|reduce|gather|scatter", Exchange.BROADCAST),
    ("send|recv", Exchange.SEND_RECV),
)
_CALLS = (
    ("StreamWaitEvent", Call.STREAM_WAIT),
    (r"DeviceSynchronize|CtxSynchronize|^(cuda|hip)Free(_v\d+)?$", Call.DEVICE_SYNC),
    ("StreamSynchronize|EventSynchronize", Call.STREAM_SYNC),
    ("Launch|Memcpy|Memset", Call.LAUNCH),
)
# PyTorch's names for scalar types, then C++'s. First match wins.
_ELEMENT_BYTES = (
    ("complex.*double", 16),
    ("complex.*float|double|long|int64", 8),
    ("float8|float4|byte|char|bool|int8", 1),
    ("bfloat16|half|short|int16", 2),
    ("float|int", 4),
)


def kernel_kind(name: str) -> Kind:
    if _NCCL_KERNEL.search(name):
        return Kind.COMMUNICATION
    if name.startswith(_FUSED_ELEMENTWISE):
        return Kind.ELEMENTWISE
    if _ATTENTION.search(name):
        return Kind.ATTENTION
    return Kind.GEMM if _GEMM.search(name) else Kind.ELEMENTWISE


def copy_kind(name: str) -> Kind:
    directions = {"HtoD": Kind.HOST_TO_DEVICE, "DtoH": Kind.DEVICE_TO_HOST, "PtoP": Kind.PEER_COPY}
    return next((kind for word, kind in directions.items() if word in name), Kind.DEVICE_COPY)


@lru_cache(maxsize=1024)
def exchange_named(name: str) -> Exchange:
    """From a collective's name, or an NCCL kernel's. ROCm's generic kernel gives `OTHER`."""
    letters = name.partition("(")[0].lower().replace("_", "")
    return next((exchange for words, exchange in _EXCHANGES if re.search(words, letters)), Exchange.OTHER)


@lru_cache(maxsize=1024)
def call_named(name: str) -> Call | None:
    """None for a runtime call that orders no work."""
    return next((call for words, call in _CALLS if re.search(words, name)), None)


@lru_cache(maxsize=256)
def element_bytes(dtype: str) -> int | None:
    return next((size for words, size in _ELEMENT_BYTES if re.search(words, dtype.lower())), None)
