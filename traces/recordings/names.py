"""What the names of kernels, runtime calls, collectives and data types mean."""

import re
from functools import lru_cache

from rackcast.models.replay.recording import Call, Exchange, Kind
from rackcast.traces.recordings.peer_kernels import function_letters, peer_kernel

CUDA_GRAPH = "CUDA graph"
_NCCL_KERNEL = re.compile(r"[nr]ccl\w*Kernel|mscclKernel")
_ATTENTION = re.compile(r"flash(?!infer)|fmha|attention|attn|sdpa|WithPagedKV|KVCacheKernel", re.IGNORECASE)
# cuBLAS, CUTLASS, cuDNN, rocBLAS and MIOpen. Convolutions run on the same units, so they count.
_GEMM = re.compile(
    r"gemm|gemv|nvjet|xmma|matmul|cutlass|Cijk_|scudnn|conv(?!ert)|[wd]grad|triton_tem_|marlin|machete|"
    r"fused_moe_kernel",
    re.IGNORECASE,
)
# Triton names a pointwise or reduction kernel after the operators around it, GEMMs included.
_FUSED_ELEMENTWISE = ("triton_poi_", "triton_red_", "triton_per_")
_MEMORY_BOUND = re.compile(
    r"at::native|cub::|thrust|cudnn::|element_?wise|pointwise|norm|ln_|cuCompute|softmax|reduce|transpose|"
    r"copy|cast|quant|scale|embedding|index|gather|scatter|permute|sort|top_?k|rotary|rope|[sg][ie]lu|glu|"
    r"act_and_mul|adam|optimizer|multi_tensor|entropy|dropout|bias|pool|fill|cache|sampl|TensorOp|epilogue|"
    r"moe_align|moe_sum|dispatch_layout",
    re.IGNORECASE,
)
# Products with a few rows (cuBLAS names its tile), and attention for one new token.
_DECODING = re.compile(
    r"gemv|nvjet_[a-z0-9_]*?[a-z]_(\d+x(8|16)|(8|16)x\d+)_|decode|paged_attention|splitkv|flash_fwd_mla|"
    r"masked_multihead|kernel_mha",
    re.IGNORECASE,
)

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


def is_nccl(name: str) -> bool:
    return bool(_NCCL_KERNEL.search(name))


@lru_cache(maxsize=4096)  # a job's ranks run the same kernels
def _recognised_kind(name: str) -> Kind | None:
    if name == CUDA_GRAPH:
        return Kind.CUDA_GRAPH
    if name.startswith(_FUSED_ELEMENTWISE):
        return Kind.ELEMENTWISE
    if is_nccl(name) or peer_kernel(name):
        return Kind.COMMUNICATION
    rules = ((_ATTENTION, Kind.ATTENTION), (_GEMM, Kind.GEMM), (_MEMORY_BOUND, Kind.ELEMENTWISE))
    return next((kind for words, kind in rules if words.search(name)), None)


def kernel_kind(name: str) -> Kind:
    return Kind.ELEMENTWISE if (kind := _recognised_kind(name)) is None else kind


def is_recognised(name: str) -> bool:
    """Whether a rule classifies this kernel. A CUDA graph doesn't count, since its kernels are hidden."""
    return _recognised_kind(name) not in (None, Kind.CUDA_GRAPH)


def is_decoding(name: str) -> bool:
    return kernel_kind(name) in (Kind.GEMM, Kind.ATTENTION) and bool(_DECODING.search(name))


def copy_kind(name: str) -> Kind:
    directions = {"HtoD": Kind.HOST_TO_DEVICE, "DtoH": Kind.DEVICE_TO_HOST, "PtoP": Kind.PEER_COPY}
    return next((kind for word, kind in directions.items() if word in name), Kind.DEVICE_COPY)


@lru_cache(maxsize=1024)
def exchange_named(name: str) -> Exchange:
    """From a collective's name, or a kernel's. ROCm's generic kernel gives `OTHER`."""
    if not is_nccl(name) and (known := peer_kernel(name)) and known.exchange is not None:
        return known.exchange
    letters = function_letters(name)
    return next((exchange for words, exchange in _EXCHANGES if re.search(words, letters)), Exchange.OTHER)


@lru_cache(maxsize=1024)
def call_named(name: str) -> Call | None:
    """None for a runtime call that orders no work."""
    return next((call for words, call in _CALLS if re.search(words, name)), None)


@lru_cache(maxsize=256)
def element_bytes(dtype: str) -> int | None:
    return next((size for words, size in _ELEMENT_BYTES if re.search(words, dtype.lower())), None)
