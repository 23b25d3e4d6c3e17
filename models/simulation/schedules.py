"""Pipeline schedules: the order in which a stage runs its passes."""

from typing import NamedTuple

FORWARD, BACKWARD, WEIGHT_GRADIENT = range(3)


class Pass(NamedTuple):
    """One microbatch through one chunk of layers. Chunk c of stage s is virtual stage c pp + s."""

    direction: int
    microbatch: int
    chunk: int


def stage_order(schedule: str, stage: int, pp: int, vpp: int, microbatches: int) -> list[Pass]:
    """Under `zero_bubble`, BACKWARD leaves out the weight gradient, which becomes a pass of its own."""
    # Several chunks take microbatches in rounds of pp. A short last round keeps the places of a full one.
    rounds = [range(first, first + pp) for first in range(0, microbatches, pp)]
    forwards = [Pass(FORWARD, each, chunk) for group in rounds for chunk in range(vpp) for each in group]
    backwards = [Pass(BACKWARD, each, vpp - 1 - chunk) for _, each, chunk in forwards]
    lead = len(forwards) if schedule == "gpipe" else _warm_up(stage, pp, vpp)
    order = [each for each in _alternate(forwards, backwards, lead) if each.microbatch < microbatches]
    return _defer_weight_gradients(order, stage) if schedule == "zero_bubble" else order


def _warm_up(stage: int, pp: int, vpp: int) -> int:
    """Forward passes before the steady state (Narayanan et al., 2021)."""
    later_stages = pp - stage - 1
    return later_stages if vpp == 1 else 2 * later_stages + (vpp - 1) * pp


def _alternate(forwards: list[Pass], backwards: list[Pass], lead: int) -> list[Pass]:
    steady = [each for pair in zip(forwards[lead:], backwards, strict=False) for each in pair]
    return forwards[:lead] + steady + backwards[len(steady) // 2 :]


def _defer_weight_gradients(order: list[Pass], stage: int) -> list[Pass]:
    """ZB-H1 (Qi et al., 2024): stage s holds back s weight gradients, and fills its cool-down with them."""
    result: list[Pass] = []
    held: list[Pass] = []
    for each in order:
        result.append(each)
        if each.direction == BACKWARD:
            held.append(each._replace(direction=WEIGHT_GRADIENT))
            if len(held) > stage:
                result.append(held.pop(0))
    return result + held
