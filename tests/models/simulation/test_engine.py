"""The engine against closed forms, and against its invariants on random graphs."""

import numpy as np
import pytest
from scipy.optimize import linprog

from rackcast.models.simulation.engine import DeadlockError, execute
from rackcast.models.simulation.graph import NONE, Flow, GraphBuilder, Link, Use

A, B = Link("nic", 0), Link("nic", 1)
SEEDS = range(60)


def flow(seconds, *links, latency_s=0.0):
    return Flow(latency_s, seconds, tuple(Use(link, 100 * seconds, seconds) for link in links))


def run_side_by_side(*routes):
    builder = GraphBuilder()
    transfers = builder.transfers([builder.route(route) for route in routes])
    builder.tasks(0, np.arange(len(routes)), 0.0, builder.label("send"), transfers)
    return execute(builder.build())


def test_streams_run_in_order_and_beside_each_other():
    builder = GraphBuilder()
    first, _, other = builder.tasks(0, [0, 0, 1], [1.0, 2.0, 0.5], builder.label("kernel"))
    builder.depend(first, other, lag_s=0.25)
    assert execute(builder.build()).end_s.tolist() == [1.0, 3.0, 1.75]


def test_a_collective_starts_when_its_last_rank_arrives():
    builder = GraphBuilder()
    kernels = builder.tasks([0, 1], 0, [1.0, 3.0], builder.label("kernel"))
    transfer = builder.transfers(builder.route([flow(2, A, latency_s=0.5), flow(1, B)]))
    members = builder.tasks([0, 1], 0, 0.0, builder.label("all_reduce"), transfer)
    run = execute(builder.build())
    assert run.ready_s[members].tolist() == [1, 3]
    assert run.start_s[members].tolist() == [3, 3]
    assert run.end_s[members].tolist() == [6.5, 6.5]
    assert run.critical_path().tolist() == [kernels[1], members[0]]


def test_two_flows_halve_a_link_until_one_ends():
    assert run_side_by_side([flow(1, A)], [flow(3, A)]).end_s == pytest.approx([2, 4])


def test_what_a_bottlenecked_flow_leaves_goes_to_the_others():
    # Three flows share A, so the one that also crosses B leaves two thirds of B.
    run = run_side_by_side([flow(9, A)], [flow(9, A)], [flow(9, A, B)], [flow(2, B)])
    assert run.end_s == pytest.approx([27, 27, 27, 3])


def test_one_degraded_link_slows_the_whole_flow():
    assert run_side_by_side([flow(1, A, Link("nic", 2, speed=0.25))]).span_s == pytest.approx(4)


def test_an_empty_graph_takes_no_time():
    run = execute(GraphBuilder().build())
    assert (run.span_s, len(run.critical_path())) == (0, 0)


def test_collectives_in_opposite_orders_are_reported_as_a_deadlock():
    builder = GraphBuilder()
    gather, reduce = builder.transfers([builder.route()] * 2)
    names = builder.label("all_gather"), builder.label("all_reduce")
    builder.tasks(0, 0, 0.0, names, [gather, reduce])
    builder.tasks(1, 0, 0.0, names[::-1], [reduce, gather])
    with pytest.raises(DeadlockError, match=r"all_reduce \(task 2, rank 1") as error:
        execute(builder.build())
    assert sorted(error.value.tasks) == [0, 1, 2, 3]


@pytest.mark.parametrize("duration_s", [-1.0, np.nan, np.inf])
def test_impossible_durations_are_refused(duration_s):
    builder = GraphBuilder()
    builder.tasks(0, 0, duration_s, builder.label("kernel"))
    with pytest.raises(ValueError, match="task duration"):
        execute(builder.build())


def random_flow(rng, links):
    seconds = rng.uniform(0.1, 2)
    chosen = rng.choice(len(links), rng.integers(0, 4), replace=False)
    uses = tuple(Use(links[i], rng.uniform(1, 1e9), seconds * rng.uniform(0.05, 1)) for i in chosen)
    return Flow(rng.choice([0.0, 0.1]), seconds, uses)


def random_graph(seed):
    """Operations join in one global order, so the graph can't deadlock."""
    rng, builder, count = np.random.default_rng(seed), GraphBuilder(), 0
    links = [Link("nic", number, rng.choice([1.0, 0.3])) for number in range(5)]
    routes = [builder.route([random_flow(rng, links) for _ in range(rng.integers(0, 4))]) for _ in range(8)]
    label = builder.label("task")
    for _ in range(60):
        ranks = rng.choice(6, rng.integers(1, 4), replace=False)
        transfer = builder.transfers(rng.choice(routes), rng.choice([0.0, 1.0, 2.5]))
        tasks = builder.tasks(
            ranks, rng.integers(4), rng.choice([0.0, 0.4]), label, rng.choice([transfer, NONE])
        )
        if count:
            builder.depend(rng.integers(count), tasks[0], rng.choice([0.0, 0.2]))
        count += len(tasks)
    return builder.build()


@pytest.mark.parametrize("seed", SEEDS)
def test_invariants_hold_on_random_graphs(seed):
    graph = random_graph(seed)
    run, routes, edges = execute(graph), graph.routes, graph.edges
    assert np.all(run.ready_s[edges.after] >= run.end_s[edges.before] + edges.lag_s)
    assert np.all((run.ready_s <= run.start_s) & (run.start_s <= run.end_s))
    assert np.all(run.link_peak_share <= 1 + 1e-9)
    assert np.all(run.link_busy_s <= run.span_s)

    sent_bytes = np.zeros(len(graph.links))
    for transfer in np.setdiff1d(graph.tasks.transfer, NONE):
        route = graph.transfers.route[transfer]
        uses = slice(*routes.first_use[routes.first_flow[[route, route + 1]]])
        np.add.at(sent_bytes, routes.link[uses], routes.size_bytes[uses] * graph.transfers.scale[transfer])
    assert run.link_bytes == pytest.approx(sent_bytes, rel=1e-9, abs=1e-3)

    path = run.critical_path()
    lags_s = run.start_s[path] - np.concatenate(([0], run.end_s[path[:-1]]))
    assert set(lags_s.round(9)) <= {0.0, 0.2}
    assert run.end_s[path[-1]] == run.span_s
    assert np.array_equal(execute(graph).end_s, run.end_s)


def fair_speeds(weights):
    """Max-min fairness by linear programs: raise the lowest, fix those that can't rise."""
    links, flows = weights.shape
    speeds = np.full(flows, np.nan)
    while (free := np.isnan(speeds)).any():
        spare = 1 - weights[:, ~free] @ speeds[~free]
        level = linprog([-1], weights[:, free].sum(1, keepdims=True), spare, bounds=(0, 1)).x[0]
        bounds = [
            (level - 1e-10, 1) if is_free else (s - 1e-10, s) for is_free, s in zip(free, speeds, strict=True)
        ]
        for one in np.flatnonzero(free):
            if -linprog(-np.eye(flows)[one], weights, np.ones(links), bounds=bounds).fun < level + 1e-6:
                speeds[one] = level
    return speeds


@pytest.mark.parametrize("seed", range(5))
def test_flows_end_when_an_independent_solver_says(seed):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.2, 1, (4, 5)) * (rng.random((4, 5)) < 0.5)
    left_s = rng.uniform(1, 3, 5)
    routes = [
        [Flow(0, seconds, tuple(Use(Link("nic", i), 1, w * seconds) for i, w in enumerate(column) if w))]
        for seconds, column in zip(left_s, weights.T, strict=True)
    ]
    run = run_side_by_side(*routes)
    now_s, moving = 0.0, np.arange(5)
    while len(moving):
        speeds = fair_speeds(weights[:, moving])
        step_s = left_s[moving] / speeds
        now_s += step_s.min()
        left_s[moving] -= speeds * step_s.min()
        assert run.end_s[moving[step_s.argmin()]] == pytest.approx(now_s, rel=1e-5)
        moving = np.delete(moving, step_s.argmin())
