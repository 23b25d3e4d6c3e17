"""The phases that collectives are made of. Each takes flat arrays and uses one value of the phase counter."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rackcast.models.security.protocol.communicator import EVERYONE, Communicator, Message, Operation

Vector = NDArray[Any]
REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def _send(group: Communicator, to: int, number: int, shard: int, vector: Vector) -> None:
    group.send(Message(group.rank, to, number, shard, vector.nbytes), vector.tobytes(), to)


def _receive(group: Communicator, source: int, number: int, shard: int, length: int, dtype: str) -> Vector:
    message = Message(source, group.rank, number, shard, length * np.dtype(dtype).itemsize)
    return np.frombuffer(group.receive(message, source), dtype)


def _neighbours(group: Communicator) -> tuple[int, int]:
    return (group.rank - 1) % group.ranks, (group.rank + 1) % group.ranks


def ring_scatter(group: Communicator, operation: Operation, vector: Vector) -> Vector:
    """Reduce-scatter: a partial result is opened, added to and sealed again at every hop."""
    group.begin_phase(operation)
    shards = np.array_split(vector, group.ranks)
    before, after = _neighbours(group)
    for step in range(group.ranks - 1):
        leaving, arriving = (before - step) % group.ranks, (before - step - 1) % group.ranks
        _send(group, after, step, leaving, shards[leaving])
        partial = _receive(group, before, step, arriving, len(shards[arriving]), operation.dtype)
        shards[arriving] = REDUCTIONS[operation.reduction](partial, shards[arriving])
    return shards[group.rank].copy()


def exchange(
    group: Communicator, operation: Operation, outgoing: Sequence[Vector], lengths: Sequence[int]
) -> list[Vector]:
    """Send piece i straight to rank i, and return the pieces, of these lengths, that each rank sent here."""
    group.begin_phase(operation)
    for offset in range(1, group.ranks):
        peer = (group.rank + offset) % group.ranks
        _send(group, peer, peer, peer, outgoing[peer])
    return [
        outgoing[peer]
        if peer == group.rank
        else _receive(group, peer, group.rank, group.rank, lengths[peer], operation.dtype)
        for peer in range(group.ranks)
    ]


def direct_scatter(group: Communicator, operation: Operation, vector: Vector) -> Vector:
    """Reduce-scatter in one hop: each shard goes straight to its owner."""
    shards = np.array_split(vector, group.ranks)
    pieces = exchange(group, operation, shards, [len(shards[group.rank])] * group.ranks)
    return np.array(reduce(REDUCTIONS[operation.reduction], pieces))


def ring_gather(group: Communicator, operation: Operation, own: Vector, lengths: Sequence[int]) -> Vector:
    """All-gather: every hop opens a shard and seals it again."""
    group.begin_phase(operation)
    shards = {group.rank: own}
    before, after = _neighbours(group)
    for step in range(group.ranks - 1):
        leaving, arriving = (group.rank - step) % group.ranks, (before - step) % group.ranks
        _send(group, after, step, leaving, shards[leaving])
        shards[arriving] = _receive(group, before, step, arriving, lengths[arriving], operation.dtype)
    return np.concatenate([shards[rank] for rank in range(group.ranks)])


def seal_once_gather(
    group: Communicator, operation: Operation, own: Vector, lengths: Sequence[int]
) -> Vector:
    """All-gather: the owner seals a shard for everyone, and the ring forwards that ciphertext unchanged."""
    group.begin_phase(operation)
    shards = {group.rank: own}
    before, after = _neighbours(group)
    if group.ranks > 1:
        group.send(Message(group.rank, EVERYONE, 0, group.rank, own.nbytes), own.tobytes(), after)
    for step in range(group.ranks - 1):
        owner = (before - step) % group.ranks
        message = Message(owner, EVERYONE, 0, owner, lengths[owner] * own.itemsize)
        plaintext = group.receive(message, before, forward_to=None if after == owner else after)
        shards[owner] = np.frombuffer(plaintext, own.dtype)
    return np.concatenate([shards[rank] for rank in range(group.ranks)])


def tree_reduce(group: Communicator, operation: Operation, vector: Vector) -> Vector:
    """All-reduce up a binary tree and back down, sealed at every hop."""
    group.begin_phase(operation)
    up, down = 0, 1
    children = [child for child in (2 * group.rank + 1, 2 * group.rank + 2) if child < group.ranks]
    for child in children:
        partial = _receive(group, child, up, 0, len(vector), operation.dtype)
        vector = REDUCTIONS[operation.reduction](vector, partial)
    if group.rank > 0:
        parent = (group.rank - 1) // 2
        _send(group, parent, up, 0, vector)
        vector = _receive(group, parent, down, 0, len(vector), operation.dtype)
    for child in children:
        _send(group, child, down, 0, vector)
    return vector.copy()
