"""The search: the best plans for one scenario."""

from dataclasses import dataclass

from rackcast.models.columns import take
from rackcast.models.errors import InputError
from rackcast.models.parallel.plans import Plans
from rackcast.models.parallel.runs import Runs
from rackcast.models.search.candidates import LIST_KEYS, Candidate, candidates
from rackcast.models.search.queue import joined
from rackcast.models.search.ranking import Bar, Counts, Ranking
from rackcast.models.search.space import Space
from rackcast.models.search.walk import Progress, walk
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training import rules


@dataclass(frozen=True)
class Found:
    scenario: Scenario
    best: list[Candidate]  # by the objective, with ties to the simpler; empty where nothing fits
    front: list[Candidate]  # fastest first; each needs less memory than the one before
    counts: Counts
    space: Space
    best_plans: Plans


def _refuse_empty(scenario: Scenario) -> None:
    """`rules.check` names what is wrong with the first of the values given, and the nearest that work."""
    given = {key: values for key, values in scenario.plan if values and key not in ("name", "prefill")}
    firsts = {key: values[0] for key, values in given.items() if key not in LIST_KEYS}
    if "layers_per_stage" in given:
        firsts.setdefault("pp", len(given["layers_per_stage"]))
    problem = f"No valid plan spreads {scenario.model.name} over {scenario.topology.gpus} GPUs"
    problem += " with the plan keys given." if given else "."
    if Space.of(scenario.changed(search=scenario.search.changed(launchable=False))).any_plan():
        raise InputError(
            f"{problem.removesuffix('.')} in a way that {scenario.software.limits.source} can launch. Change "
            "topology.gpus, workload.global_batch or software, or add search.launchable=false."
        )
    try:
        rules.check(scenario.changed(plan=scenario.plan.changed(**firsts)))
    except InputError as error:
        problem += f" The simplest shows why. {error}"
    raise InputError(problem)


def _checked_space(scenario: Scenario, space: Space) -> Space:
    example = space.any_plan()
    if example is None:
        _refuse_empty(scenario)
    else:
        # What is wrong with every plan, such as a precision that the GPU lacks.
        rules.check(scenario.changed(plan=scenario.plan.changed(**example, dp="auto")))
    return space


def search(
    scenario: Scenario,
    previous: Found | None = None,
    progress: Progress | None = None,
    space: Space | None = None,
    bar: Bar | None = None,
) -> Found:
    """`previous`, a search on other hardware, lends its space and its winners. The answer is the same."""
    if previous and previous.space.identity == Space.identity_of(scenario):
        space, winners = previous.space, previous.best_plans
    else:
        space = _checked_space(scenario, space or Space.of(scenario))
        winners = take(space.layouts, slice(0))
    runs = Runs.of(scenario, plans=space.layouts)
    ranking = Ranking(space, runs, bar)
    if len(winners):
        ranking.settle(winners)
    walk(space, ranking, progress)
    best, front = ranking.leaders.best(), ranking.leaders.front.plans
    reported = candidates(runs.with_plans(joined([best, front])))
    return Found(scenario, reported[: len(best)], reported[len(best) :], ranking.counts, space, best)
