"""Fold GPUs that must behave alike into classes, so that one of each class is simulated.

GPUs start in classes by their own traits. A class then splits wherever its GPUs' groups (of ranks that
communicate, or that share a link) differ in how many of each class they hold, until none splits. In such
a partition all GPUs of a class meet the same events at the same times, so folding changes no result.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rackcast.models.simulation.graph import Ints


def numbered(*traits: ArrayLike) -> Ints:
    """Number the distinct combinations of traits, in order of first appearance."""
    columns = np.broadcast_arrays(*traits)
    combined = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        _, first, combined = np.unique(combined * len(values) + codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[combined].astype(np.int32)


def group_classes(classes: Ints, group: Ints) -> Ints:
    """For each GPU, the class of its group. Groups are alike if they hold as many GPUs of each class."""
    # Sums of random 64-bit tags stand for the multisets; two differ by chance with odds of 2^-64.
    tags = np.random.default_rng(0).integers(2**64, size=classes.max() + 1, dtype=np.uint64)
    sums = np.zeros(group.max() + 1, np.uint64)
    np.add.at(sums, group, tags[classes])
    return numbered(sums[group])


def fold(traits: Iterable[ArrayLike], groupings: Sequence[Ints]) -> Ints:
    """Each GPU's class. A grouping gives every GPU's group number."""
    classes = numbered(*traits)
    while True:
        finer = numbered(classes, *(group_classes(classes, group) for group in groupings))
        if finer.max() == classes.max():
            return classes
        classes = finer
