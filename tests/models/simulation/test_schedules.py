"""Each schedule, run with free sends, has the bubble that its paper derives."""

import itertools

import pytest

from rackcast.models.simulation.engine import execute
from rackcast.models.simulation.graph import GraphBuilder
from rackcast.models.simulation.schedules import BACKWARD, FORWARD, WEIGHT_GRADIENT, stage_order


def span(schedule, pp, vpp, microbatches):
    seconds = {FORWARD: 1, BACKWARD: 1 if schedule == "zero_bubble" else 2, WEIGHT_GRADIENT: 1}
    builder, tasks = GraphBuilder(), {}
    label = builder.label("pass")
    for stage in range(pp):
        order = stage_order(schedule, stage, pp, vpp, microbatches)
        added = builder.tasks(stage, 0, [seconds[each.direction] / vpp for each in order], label)
        tasks |= {(d, m, c * pp + stage): task for (d, m, c), task in zip(order, added, strict=True)}
    edges = []
    for each in range(microbatches):
        chain = [tasks[FORWARD, each, virtual] for virtual in range(pp * vpp)]
        chain += [tasks[BACKWARD, each, virtual] for virtual in reversed(range(pp * vpp))]
        edges += itertools.pairwise(chain)
    builder.depend(*zip(*edges, strict=True))
    return execute(builder.build()).span_s


@pytest.mark.parametrize(("pp", "microbatches"), [(1, 1), (2, 4), (4, 4), (4, 12), (8, 16)])
@pytest.mark.parametrize(
    ("schedule", "vpp", "bubble_per_stage"),
    [("gpipe", 1, 3), ("1f1b", 1, 3), ("interleaved", 2, 1.5), ("interleaved", 3, 1), ("zero_bubble", 1, 1)],
)
def test_bubble_matches_the_closed_form(schedule, vpp, bubble_per_stage, pp, microbatches):
    assert span(schedule, pp, vpp, microbatches) == pytest.approx(
        3 * microbatches + (pp - 1) * bubble_per_stage
    )


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b", "zero_bubble"])
def test_any_number_of_microbatches_runs_to_the_end(schedule):
    for pp, vpp, microbatches in itertools.product([2, 3, 5], [1, 2, 4], [1, 2, 4, 7]):
        assert span(schedule, pp, vpp, microbatches) >= 3 * microbatches
