"""The collectives. Every member calls the same one with the same arguments, and arrays of one shape.

Arrays are flattened, and split into shards as `numpy.array_split` does. A failure raises before any output
exists and discards the session; other ranks may already have finished.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from rackcast.models.errors import InputError, suggest
from rackcast.models.security.protocol import phases
from rackcast.models.security.protocol.communicator import Communicator, Operation
from rackcast.models.security.protocol.phases import Vector

_SCATTERS = {"ring": phases.ring_scatter, "direct": phases.direct_scatter}
_GATHERS = {"ring": phases.ring_gather, "seal_once": phases.seal_once_gather}
_SCATTER_THEN_GATHER = {
    "ring": ("ring", "ring"),
    "ring_seal_once": ("ring", "seal_once"),
    "direct_seal_once": ("direct", "seal_once"),
}
ALGORITHMS: dict[str, Collection[str]] = {
    "all_reduce": (*_SCATTER_THEN_GATHER, "tree", "hierarchical"),
    "reduce_scatter": tuple(_SCATTERS),
    "all_gather": tuple(_GATHERS),
    "all_to_all": ("direct",),
}


@contextmanager
def _running(
    group: Communicator, collective: str, algorithm: str, array: Vector, reduction: str | None = None
) -> Iterator[Operation]:
    if algorithm not in ALGORITHMS[collective]:
        raise InputError(f"{collective} has no {algorithm!r}. {suggest(algorithm, ALGORITHMS[collective])}")
    if reduction is not None and reduction not in phases.REDUCTIONS:
        raise InputError(f"Unknown reduction {reduction!r}. {suggest(reduction, phases.REDUCTIONS)}")
    if array.dtype.kind not in "biufc" or not array.dtype.isnative:
        raise InputError(f"Can't send an array of {array.dtype}. Convert it to a native numeric type.")
    try:
        yield Operation(collective, algorithm, array.dtype.str, reduction or "")
    except BaseException:
        group.session.abort()
        raise


def _shard_lengths(length: int, ranks: int) -> list[int]:
    return [length // ranks + (rank < length % ranks) for rank in range(ranks)]


def _scatter_then_gather(group: Communicator, operation: Operation, vector: Vector, algorithm: str) -> Vector:
    scatter, gather = _SCATTER_THEN_GATHER[algorithm]
    shard = _SCATTERS[scatter](group, operation, vector)
    return _GATHERS[gather](group, operation, shard, _shard_lengths(len(vector), group.ranks))


def _hierarchical(group: Communicator, operation: Operation, vector: Vector, per_node: int) -> Vector:
    first = group.rank - group.rank % per_node
    node = group.subgroup(range(first, first + per_node))
    rail = group.subgroup(range(node.rank, group.ranks, per_node))
    shard = phases.direct_scatter(node, operation, vector)
    shard = _scatter_then_gather(rail, operation, shard, "direct_seal_once")
    return phases.seal_once_gather(node, operation, shard, _shard_lengths(len(vector), per_node))


def all_reduce(
    group: Communicator,
    array: Vector,
    algorithm: str = "direct_seal_once",
    reduction: str = "sum",
    ranks_per_node: int = 1,
) -> Vector:
    """The reduction of every rank's array, in its shape. Only `hierarchical` reads `ranks_per_node`."""
    if ranks_per_node < 1 or group.ranks % ranks_per_node:
        raise InputError(f"ranks_per_node is {ranks_per_node}. Give a divisor of {group.ranks} ranks.")
    with _running(group, "all_reduce", algorithm, array, reduction) as operation:
        if algorithm == "tree":
            total = phases.tree_reduce(group, operation, array.ravel())
        elif algorithm == "hierarchical":
            total = _hierarchical(group, operation, array.ravel(), ranks_per_node)
        else:
            total = _scatter_then_gather(group, operation, array.ravel(), algorithm)
        return total.reshape(array.shape)


def reduce_scatter(
    group: Communicator, array: Vector, algorithm: str = "direct", reduction: str = "sum"
) -> Vector:
    """This rank's shard of the reduction."""
    with _running(group, "reduce_scatter", algorithm, array, reduction) as operation:
        return _SCATTERS[algorithm](group, operation, array.ravel())


def all_gather(
    group: Communicator, shard: Vector, algorithm: str = "seal_once", total_length: int | None = None
) -> Vector:
    """Every rank's shard, end to end. Give `total_length` where the shards are uneven."""
    lengths = _shard_lengths(shard.size * group.ranks if total_length is None else total_length, group.ranks)
    with _running(group, "all_gather", algorithm, shard) as operation:
        if shard.size != lengths[group.rank]:
            raise InputError(f"This rank's shard has {shard.size} elements. Give {lengths[group.rank]}.")
        return _GATHERS[algorithm](group, operation, shard.ravel(), lengths)


def all_to_all(group: Communicator, array: Vector, algorithm: str = "direct") -> Vector:
    """This rank's shard of every rank's array, end to end."""
    with _running(group, "all_to_all", algorithm, array) as operation:
        shards = np.array_split(array.ravel(), group.ranks)
        lengths = [len(shards[group.rank])] * group.ranks
        return np.concatenate(phases.exchange(group, operation, shards, lengths))


def all_to_all_variable(group: Communicator, pieces: Sequence[Vector]) -> list[Vector]:
    """Send piece i, of any length, to rank i. The lengths travel first, authenticated like any data."""
    if len(pieces) != group.ranks or len({piece.dtype for piece in pieces}) != 1:
        raise InputError(f"Give {group.ranks} pieces of one type, one for each rank.")
    with _running(group, "all_to_all", "direct", pieces[0]) as operation:
        sizes = [np.array([piece.size], np.uint64) for piece in pieces]
        announcing = Operation("all_to_all", "lengths", sizes[0].dtype.str)
        lengths = [int(size[0]) for size in phases.exchange(group, announcing, sizes, [1] * group.ranks)]
        received = phases.exchange(group, operation, [piece.ravel() for piece in pieces], lengths)
        return [piece.copy() for piece in received]
