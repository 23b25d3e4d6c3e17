"""The least FLOPs and bytes of PyTorch's operators other than matrix products, from their inputs' shapes."""

import math
from dataclasses import replace

import numpy as np

from rackcast.models.flops import ATTENTION_BACKWARD_FLOPS
from rackcast.models.replay.recording import OPERATOR_WORK, UNKNOWN, Recording, Records
from rackcast.traces.recordings.annotations import enclosing_ranges
from rackcast.traces.recordings.kineto_fields import AnnotationArguments
from rackcast.traces.recordings.names import element_bytes

WORK = np.dtype([("start_ns", np.int64), ("end_ns", np.int64), ("flops", float), ("hbm_bytes", float)])
# They read their inputs, and write a tensor as large as the largest.
_MAPS = (
    "add add_ sub sub_ mul mul_ div div_ neg pow sqrt rsqrt exp addcmul_ addcdiv_ lerp_ gelu gelu_backward "
    "silu silu_backward relu relu_ clamp_min clamp_min_ threshold_backward sigmoid tanh native_dropout "
    "_softmax _softmax_backward_data _log_softmax _log_softmax_backward_data native_layer_norm "
    "native_layer_norm_backward"
)
# What they write is small, or is among their inputs.
_READS = "copy_ fill_ sum mean linalg_vector_norm"
_OUTPUTS = {f"aten::{name}": count for count, names in enumerate((_READS, _MAPS)) for name in names.split()}
# Where the queries stand among the inputs, and the FLOPs as a multiple of the forward pass's.
_ATTENTION = {
    f"aten::_scaled_dot_product_{kind}_attention{suffix}": place
    for kind in ("flash", "efficient", "cudnn")
    for suffix, place in (("", (0, 1.0)), ("_backward", (1, ATTENTION_BACKWARD_FLOPS)))
}
OPERATORS = frozenset((*_OUTPUTS, *_ATTENTION))


def _tensor_bytes(arguments: AnnotationArguments) -> list[int]:
    return [
        math.prod(dims) * (element_bytes(dtype) or 0)
        for dims, dtype in zip(arguments.dims, arguments.types, strict=False)
        if isinstance(dims, list) and dims and all(isinstance(extent, int) and extent > 0 for extent in dims)
    ]


def least_work(name: str, arguments: AnnotationArguments) -> tuple[float, float] | None:
    """Attention is counted as causal, which is the least that it can be without a window."""
    sizes = _tensor_bytes(arguments)
    if name in _OUTPUTS:
        return (0.0, sum(sizes) + _OUTPUTS[name] * max(sizes)) if sizes else None
    first, passes = _ATTENTION[name]
    match arguments.dims[first : first + 2]:
        case [[int(batch), int(heads), int(queries), int(width)], [_, _, int(keys), _]]:
            scores = queries * keys - min(queries, keys) ** 2 / 2
            return passes * 4 * batch * heads * scores * width, sum(sizes)
    return None


def with_operator_work(recording: Recording, ranges: Records) -> Recording:
    """Each launch takes the work of the operator around it. Attention's own copies count as theirs."""
    calls, operator = recording.calls, np.full(len(recording.calls), UNKNOWN)
    for members in (np.flatnonzero(ranges["flops"] > 0), np.flatnonzero(ranges["flops"] <= 0)):
        if len(members):
            found = enclosing_ranges(ranges[members], calls)
            operator = np.where(found == UNKNOWN, operator, members[found])
    inside = (operator != UNKNOWN) & (calls["correlation"] != UNKNOWN)
    work = np.zeros(inside.sum(), OPERATOR_WORK)
    work["correlation"], work["operator"] = calls["correlation"][inside], operator[inside]
    for name in ("flops", "hbm_bytes"):
        work[name] = ranges[name][operator[inside]]
    return replace(recording, operator_work=work[np.argsort(work["correlation"], kind="stable")])
