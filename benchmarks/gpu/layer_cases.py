"""A whole Llama-style layer, forward and backward. m counts tokens, k is the hidden size and n the MLP's."""

from collections.abc import Iterator
from functools import partial

import torch
from kernel_cases import Case, forward_backward, random, rms_norm, swiglu
from power_meter import Work
from torch.nn import functional

# batch, seq_len, hidden, ffn, heads, kv_heads, head_dim
LLAMA3_8B = (1, 8192, 4096, 14336, 32, 8, 128)
LLAMA3_70B_TP8_SHARD = (1, 8192, 8192, 3584, 8, 1, 128)
LLAMA3_1B = (4, 2048, 2048, 8192, 32, 8, 64)
SMALL = (48, 2048, 512, 1536, 8, 4, 64)
LAUNCH_BOUND = (1, 128, 512, 1536, 8, 4, 64)


def _rotate(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = heads.chunk(2, dim=-1)
    return heads * cos + torch.cat((-second, first), dim=-1) * sin


def _layer(hidden, cos, sin, norm_1, norm_2, query, key, value, out, gate_up, down):
    batch, seq_len, _ = hidden.shape
    normed = rms_norm(hidden, norm_1)
    q, k, v = (
        functional.linear(normed, weight).view(batch, seq_len, -1, cos.shape[-1]).transpose(1, 2)
        for weight in (query, key, value)
    )
    mixed = functional.scaled_dot_product_attention(
        _rotate(q, cos, sin), _rotate(k, cos, sin), v, is_causal=True, enable_gqa=True
    )
    hidden = hidden + functional.linear(mixed.transpose(1, 2).flatten(2), out)
    return hidden + functional.linear(swiglu(functional.linear(rms_norm(hidden, norm_2), gate_up)), down)


def _build(implementation: str, shape: tuple[int, ...]) -> Work:
    batch, seq_len, hidden, ffn, heads, kv_heads, head_dim = shape
    width, kv_width = heads * head_dim, kv_heads * head_dim
    matrices = [(width, hidden), (kv_width, hidden), (kv_width, hidden), (hidden, width)]
    matrices += [(2 * ffn, hidden), (hidden, ffn)]
    weights = [(random(n, k) / k**0.5).requires_grad_() for n, k in matrices]
    norms = [torch.ones_like(random(hidden)).requires_grad_() for _ in range(2)]
    angles = random(seq_len, head_dim)
    layer = torch.compile(_layer, dynamic=False) if implementation.startswith("compiled") else _layer
    inputs = random(batch, seq_len, hidden, grad=True)
    backend = torch.nn.attention.SDPBackend.CUDNN_ATTENTION
    with torch.nn.attention.sdpa_kernel(backend):
        work = forward_backward(layer, inputs, angles.cos(), angles.sin(), *norms, *weights)

    def with_backend() -> object:
        with torch.nn.attention.sdpa_kernel(backend):
            return work()

    return with_backend


def layers() -> Iterator[Case]:
    for implementation in ("eager_cudnn", "compiled_cudnn"):
        for shape in (LLAMA3_8B, LLAMA3_70B_TP8_SHARD, LLAMA3_1B, SMALL, LAUNCH_BOUND):
            row = dict(
                zip(("batch", "seq_len", "k", "n", "heads", "kv_heads", "head_dim"), shape, strict=True)
            )
            row |= {
                "op": "layer_forward_backward",
                "dtype": "bf16",
                "m": shape[0] * shape[1],
                "causal": "true",
            }
            yield Case(row | {"implementation": implementation}, partial(_build, implementation, shape))
