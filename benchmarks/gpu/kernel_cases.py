"""The kernels to measure. In every pass of a GEMM, m counts tokens and the weight is n x k."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from power_meter import Work
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
PASSES = ("gemm", "gemm_input_grad", "gemm_weight_grad")
BACKENDS = {"flash2": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}

# (m, n, k): Llama-3 8B whole, Llama-3 70B at TP 4 and 8, GPT-3 175B at TP 8, and three small models.
TRAINING_SHAPES = [
    (8192, 6144, 4096), (8192, 28672, 4096), (8192, 4096, 14336), (4096, 128256, 4096),
    (8192, 14336, 8192), (8192, 1280, 8192), (8192, 8192, 1024), (8192, 8192, 3584),
    (2048, 4608, 12288), (2048, 12288, 1536), (4096, 768, 4096), (4096, 4096, 512),
    (4096, 2048, 2048), (16384, 3072, 768), (98304, 2048, 512),
]  # fmt: skip
FP8_SHAPES = [TRAINING_SHAPES[index] for index in (0, 1, 2, 5, 6, 7, 8, 10)]
# (experts, tokens each, n, k): Qwen3-30B, Qwen3-235B, DeepSeek-V3 and Mixtral 8x7B.
EXPERT_SHAPES = [
    (16, 128, 1536, 2048), (16, 512, 1536, 2048), (16, 2048, 1536, 2048), (16, 512, 2048, 768),
    (16, 2048, 2048, 768), (8, 1024, 3072, 4096), (8, 256, 4096, 7168), (4, 4096, 4096, 7168),
    (8, 1024, 28672, 4096),
]  # fmt: skip


class Case(NamedTuple):
    row: dict[str, object]
    build: Callable[[], Work]
    graphed: bool = False


def random(*shape: int, dtype: torch.dtype = torch.bfloat16, grad: bool = False) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(dtype).requires_grad_(grad)


def _bf16_gemm(op: str, m: int, n: int, k: int) -> Work:
    inputs, weight, gradient = random(m, k), random(n, k), random(m, n)
    operands = [(inputs, weight.T), (gradient, weight), (gradient.T, inputs)]
    return partial(torch.mm, *operands[PASSES.index(op)])


def _fp8_gemm(op: str, m: int, n: int, k: int) -> Work:
    # Hopper's fp8 GEMM takes one layout only, so frameworks keep transposed copies.
    rows, columns, depth = [(m, n, k), (m, k, n), (n, k, m)][PASSES.index(op)]
    forward = op == "gemm"
    left, right = random(rows, depth, dtype=E4M3 if forward else E5M2), random(columns, depth, dtype=E4M3)
    one = torch.ones((), device="cuda")
    return partial(
        torch._scaled_mm, left, right.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=forward
    )


def _gemm_case(op: str, dtype: str, m: int, n: int, k: int) -> Case:
    output = [m * n, m * k, n * k][PASSES.index(op)]
    hbm_bytes = (2 if dtype == "bf16" else 1) * (m * n + m * k + n * k - output) + 2 * output
    row = {
        "op": op,
        "dtype": dtype,
        "m": m,
        "n": n,
        "k": k,
        "implementation": "cublas",
        "hbm_bytes": hbm_bytes,
    }
    return Case(row, partial(_bf16_gemm if dtype == "bf16" else _fp8_gemm, op, m, n, k), graphed=True)


def gemms() -> Iterator[Case]:
    for dtype, shapes in (("bf16", TRAINING_SHAPES), ("fp8", FP8_SHAPES)):
        for shape, op in product(shapes, PASSES):
            yield _gemm_case(op, dtype, *shape)
    for m, width in product((1, 16, 64, 128, 256, 512), (4096, 8192)):
        yield _gemm_case("gemm", "bf16", m, width, width)
    for m in (16, 128, 512):
        yield _gemm_case("gemm", "fp8", m, 8192, 8192)


def _experts(implementation: str, experts: int, m: int, n: int, k: int) -> Work:
    inputs, weights = random(experts * m, k), random(experts, n, k).transpose(1, 2)
    if implementation == "grouped":
        ends = torch.arange(1, experts + 1, device="cuda", dtype=torch.int32) * m
        return partial(torch._grouped_mm, inputs, weights, offs=ends)
    pairs = list(zip(inputs.split(m), weights, strict=True))
    return lambda: [torch.mm(*pair) for pair in pairs]


def expert_gemms() -> Iterator[Case]:
    for (experts, m, n, k), implementation in product(EXPERT_SHAPES, ("grouped", "cublas_loop")):
        row = {"op": "expert_gemms", "dtype": "bf16", "m": m, "n": n, "k": k, "batch": experts}
        row |= {"implementation": implementation, "hbm_bytes": 2 * experts * (m * n + m * k + n * k)}
        yield Case(row, partial(_experts, implementation, experts, m, n, k), implementation != "grouped")


def _attention(op: str, backend: str, batch: int, seq_len: int, heads: int, kv_heads: int, size: int) -> Work:
    inputs = [
        random(batch, seq_len, count, size, grad=True).transpose(1, 2)
        for count in (heads, kv_heads, kv_heads)
    ]

    def forward() -> torch.Tensor:
        with sdpa_kernel(BACKENDS[backend]):
            return functional.scaled_dot_product_attention(
                *inputs, is_causal=True, enable_gqa=heads > kv_heads
            )

    if op == "attention_prefill":
        return forward
    output = forward()
    return partial(torch.autograd.grad, output, inputs, torch.randn_like(output), retain_graph=True)


def attentions() -> Iterator[Case]:
    shapes = [(32768 // length, length, 32, 8, 128) for length in (1024, 2048, 4096, 8192, 32768)]
    shapes += [(32768 // length, length, 32, 32, 64) for length in (1024, 4096, 16384)]
    shapes += [(1, 8192, 8, 1, 128), (4, 2048, 12, 12, 128), (48, 2048, 8, 4, 64)]
    for shape, backend, op in product(shapes, BACKENDS, ("attention_prefill", "attention_backward")):
        batch, seq_len, heads, kv_heads, size = shape
        hbm_bytes = 4 * batch * seq_len * (heads + kv_heads) * size * (1 if op == "attention_prefill" else 2)
        row = dict(zip(("batch", "seq_len", "heads", "kv_heads", "head_dim"), shape, strict=True))
        row |= {
            "op": op,
            "dtype": "bf16",
            "causal": "true",
            "implementation": backend,
            "hbm_bytes": hbm_bytes,
        }
        yield Case(row, partial(_attention, op, backend, *shape))


def rms_norm(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(inputs, weight.shape, weight)


def swiglu(both: torch.Tensor) -> torch.Tensor:
    gate, up = both.chunk(2, dim=-1)
    return functional.silu(gate) * up


def fp8_cast(inputs: torch.Tensor) -> torch.Tensor:
    return (inputs.float() * (torch.finfo(E4M3).max / inputs.abs().max().float())).to(E4M3)


def cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(logits.float(), labels)


def forward_backward(function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> Work:
    gradient = torch.randn_like(function(*inputs))
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return lambda: torch.autograd.grad(function(*inputs), leaves, gradient)


def _streaming(op: str, implementation: str, m: int, n: int) -> Work:
    name = op.removesuffix("_forward_backward")
    grad = name != op
    function, make_inputs = {
        "add": (torch.add, lambda: (random(m, n), random(m, n))),
        "rms_norm": (rms_norm, lambda: (random(m, n, grad=grad), random(n, grad=grad))),
        "swiglu": (swiglu, lambda: (random(m, 2 * n, grad=grad),)),
        "fp8_cast": (fp8_cast, lambda: (random(m, n),)),
        "cross_entropy": (cross_entropy, lambda: (random(m, n, grad=grad), torch.randint(n, (m,)).cuda())),
    }[name]
    if implementation == "compiled":
        function = torch.compile(function, dynamic=False)
    return forward_backward(function, *make_inputs()) if grad else partial(function, *make_inputs())


def _adam(m: int, n: int) -> Work:
    weights = [random(n, dtype=torch.float32, grad=True) for _ in range(m)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return torch.optim.AdamW(weights, fused=True).step


def memory_bound() -> Iterator[Case]:
    """`hbm_bytes` is the least that a fused kernel must move, whatever the implementation does."""
    for m in (64, 512, 2048, 8192, 65536):
        row = {"op": "add", "dtype": "bf16", "m": m, "n": 4096, "implementation": "eager"}
        yield Case(row | {"hbm_bytes": 6 * m * 4096}, partial(_streaming, "add", "eager", m, 4096), True)
    kernels = [
        ("rms_norm", 32768, 4096, 4), ("rms_norm_forward_backward", 65536, 4096, 10),
        ("swiglu", 8192, 14336, 6), ("swiglu_forward_backward", 16384, 14336, 16),
        ("fp8_cast", 16384, 8192, 5), ("cross_entropy_forward_backward", 8192, 128256, 6),
    ]  # fmt: skip
    for (op, m, n, bytes_each), implementation in product(kernels, ("eager", "compiled")):
        row = {"op": op, "dtype": "bf16", "m": m, "n": n, "implementation": implementation}
        yield Case(row | {"hbm_bytes": bytes_each * m * n}, partial(_streaming, op, implementation, m, n))
    row = {"op": "adam", "dtype": "fp32", "m": 32, "n": 2**24, "implementation": "fused"}
    yield Case(row | {"hbm_bytes": 28 * 32 * 2**24}, partial(_adam, 32, 2**24))


def launches() -> Iterator[Case]:
    """Kernels too small to matter, so that the time is the launch."""
    for implementation in ("eager", "graph"):
        row = {"dtype": "bf16", "m": 64, "n": 64, "implementation": implementation}
        graphed = implementation == "graph"
        yield Case(row | {"op": "launch_add"}, partial(_streaming, "add", "eager", 64, 64), graphed)
        yield Case(row | {"op": "launch_gemm", "k": 64}, partial(_bf16_gemm, "gemm", 64, 64, 64), graphed)
