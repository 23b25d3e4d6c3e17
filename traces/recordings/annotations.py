"""Use PyTorch's `nccl:<op>` host ranges to describe the NCCL kernels that don't describe themselves."""

from dataclasses import replace

import numpy as np

from rackcast.models.simulation.replay.recording import (
    UNKNOWN,
    Call,
    Exchange,
    Integers,
    Recording,
    Records,
)

ANNOTATION = np.dtype(
    [("start_ns", np.int64), ("end_ns", np.int64), ("exchange", np.int8), ("input_bytes", np.int64)]
)


def by_start(records: Records) -> Records:
    return records[np.argsort(records["start_ns"], kind="stable")]


def _enclosing(annotations: Records, calls: Records) -> Integers:
    """For each call, the annotation that was open when it began, or UNKNOWN."""
    latest = np.searchsorted(annotations["start_ns"], calls["start_ns"], side="right") - 1
    return np.where(calls["start_ns"] <= annotations["end_ns"][latest], latest, UNKNOWN)


def annotated(recording: Recording, annotations: Records) -> Recording:
    """Fill in collectives and sizes, and drop the stream waits that NCCL makes for its own use."""
    if not len(annotations):
        return recording
    annotations, calls = by_start(annotations), recording.calls
    enclosing = _enclosing(annotations, calls)
    inside = enclosing != UNKNOWN
    annotation_of = dict(zip(calls["correlation"][inside].tolist(), enclosing[inside].tolist(), strict=True))
    operations = recording.operations.copy()
    for index in np.flatnonzero(recording.communicates & ~operations["size_on_kernel"]):
        if (found := annotation_of.get(int(operations["correlation"][index]))) is None:
            continue
        _, _, exchange, input_bytes = annotations[found].item()
        if exchange != Exchange.OTHER:
            operations["exchange"][index] = exchange
        # A gather's input is one shard, and these files don't name the group: take the whole job.
        shards = (recording.world_size or 1) if exchange == Exchange.ALL_GATHER else 1
        operations["size_bytes"][index] = UNKNOWN if input_bytes == UNKNOWN else input_bytes * shards
    internal = inside & (calls["call"] == Call.STREAM_WAIT)
    return replace(recording, operations=operations, calls=calls[~internal])
