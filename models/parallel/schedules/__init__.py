"""Pipeline schedules. Each module defines one as `SCHEDULE`: its order of work, and the closed forms."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from rackcast.models.columns import Array, Values, in_any_row
from rackcast.models.specs.base import plug_ins

FORWARD, BACKWARD, WEIGHT_GRADIENT = range(3)


class Pass(NamedTuple):
    """One microbatch through one of a stage's chunks of layers."""

    direction: int
    microbatch: int
    chunk: int


@dataclass(frozen=True)
class Shape:
    pp: Array
    vpp: Array
    chunks: Array  # vpp, less what unequal virtual stages lose
    microbatches: Array


@dataclass(frozen=True)
class StageTimes:
    """One microbatch, forward and backward. The `stage_` arrays have a leading axis of stages."""

    slowest_s: Array
    others_s: Array  # all stages but the slowest, summed
    slowest_weight_gradient_s: Array
    others_weight_gradient_s: Array
    stage_index: Array
    stage_s: Array
    stage_forward_s: Array
    stage_before_s: Array  # all earlier stages, summed


class Schedule(ABC):
    name: str
    place: int  # among the schedules, simplest first
    has_virtual_stages = False
    defers_weight_gradients = False  # to passes of their own, which BACKWARD then leaves out
    hides_sends = False  # it has other work at hand while a send is under way
    turns_back = False  # a stage's second chunk lies on the way back, so the first stage also holds the head
    pairs_passes = False  # a forward pass runs with another microbatch's backward, and hides expert traffic
    least_rounds = 0  # of pp microbatches each
    is_measured = False  # published runs use it

    @abstractmethod
    def order(self, stage: int, pp: int, vpp: int, microbatches: int) -> list[Pass]: ...

    @abstractmethod
    def in_flight(self, shape: Shape, stage: Array) -> Array:
        """The most microbatches whose activations a stage holds at once."""

    @abstractmethod
    def bubble_s(self, shape: Shape, times: StageTimes) -> Array:
        """How long the slowest stage idles while the pipeline fills and drains."""

    def turns(self, stage: int, pp: int, vpp: int, microbatches: int) -> list[tuple[Pass, ...]]:
        """The order, in runs of passes that wait for all their inputs first and send their results last."""
        return [(each,) for each in self.order(stage, pp, vpp, microbatches)]

    def route(self, pp: int, vpp: int) -> list[tuple[int, int]]:
        """The stage and the chunk of each virtual stage, as a forward pass meets them."""
        return [
            (pp - 1 - stage if self.turns_back and chunk else stage, chunk)
            for chunk in range(vpp)
            for stage in range(pp)
        ]

    def returning_in_flight(self, shape: Shape, stage: Array) -> Array:
        """Those held by the chunk on the way back. `in_flight` is the mean over a stage's chunks."""
        return self.in_flight(shape, stage)

    def logits_held(self, shape: Shape) -> Values:
        """At the last stage's peak, in microbatches with their gradients."""
        return 1

    def early_forwards(self, shape: Shape) -> Values:
        """Forward passes of the first stage that only fill its wait for the first backward pass."""
        return 0


def alternating(pp: int, vpp: int, microbatches: int, lead: int) -> list[Pass]:
    """`lead` forward passes, then a forward and a backward in turn, then the backward passes left."""
    # Several chunks take microbatches in rounds of pp. A short last round keeps the places of a full one.
    rounds = [range(first, first + pp) for first in range(0, microbatches, pp)]
    forwards = [Pass(FORWARD, each, chunk) for group in rounds for chunk in range(vpp) for each in group]
    backwards = [Pass(BACKWARD, each, vpp - 1 - chunk) for _, each, chunk in forwards]
    steady = [each for pair in zip(forwards[lead:], backwards, strict=False) for each in pair]
    order = forwards[:lead] + steady + backwards[len(steady) // 2 :]
    return [each for each in order if each.microbatch < microbatches]


@cache
def registered() -> dict[str, Schedule]:
    return {one.name: one for one in sorted(plug_ins(__name__, "SCHEDULE"), key=lambda one: one.place)}


def by_schedule(codes: Array, value: Callable[[Schedule], Values]) -> Values:
    """Each row's value under its own schedule. `codes` are places in `registered()`."""
    (_, result), *others = (
        (rows, value(one))
        for code, one in enumerate(registered().values())
        if in_any_row(rows := codes == code)
    )
    for rows, values in others:
        result = np.where(rows, values, result)
    return result


def runs_with(codes: Array, vpp: Array) -> Array:
    """Whether each row's schedule can have so many chunks on a stage."""
    has_chunks = has_trait(codes, lambda schedule: schedule.has_virtual_stages)
    return np.where(has_trait(codes, lambda schedule: schedule.turns_back), vpp == 2, has_chunks == (vpp > 1))


def has_trait(codes: Array, trait: Callable[[Schedule], int]) -> Array:
    return np.array([trait(one) for one in registered().values()])[np.asarray(codes, int)]
