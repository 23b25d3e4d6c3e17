"""The best RL steps: where the engine runs, on how many GPUs, and each side's plan."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import get_args

from rackcast.models.errors import InputError
from rackcast.models.rl.engine import Engine, Replicas, engine_tps
from rackcast.models.rl.generation import Generation, estimate_generation
from rackcast.models.rl.job import RlJob
from rackcast.models.rl.phase import RlPhase
from rackcast.models.rl.step import WholeStep, beside_engine_bytes
from rackcast.models.rl.trainer import Trainer, full_length_update
from rackcast.models.search.best import Found, search
from rackcast.models.search.walk import Progress
from rackcast.models.specs.rl import Placement

# The GPUs are split at each of this many equal parts.
PARTS = 8
# Of the trainer's best plans, as many as this are tried in a whole step, and so is its leanest.
TRAINER_PLANS = 2


def score(step: WholeStep) -> float:
    objective = step.job.scenario.search.objective
    if objective == "cost":
        return float(step.cost.cost_usd_per_billion_tokens)
    return step.time_s if objective == "time" else step.energy_j


def ranked(steps: list[WholeStep]) -> Iterator[WholeStep]:
    """Best first. Among near ties the earlier wins, and steps are listed simplest first."""
    left = [(score(step), step) for step in steps]
    while left:
        limit = min(value for value, _ in left) * (1 + steps[0].job.scenario.search.tie_share)
        yield left.pop(next(at for at, (value, _) in enumerate(left) if value <= limit))[1]


def layouts(job: RlJob) -> list[RlJob]:
    """Each placement and split that the given keys leave open. Parts are whole servers if they can be."""
    settings, node = job.settings, job.scenario.gpus_per_node
    part = max(job.gpus // PARTS, 1)
    part -= part % node if part > node else 0
    splits = [settings.generation_gpus] if settings.generation_gpus else range(part, job.gpus, part)
    found = []
    allowed = job.loop.placements if job.scenario.search.launchable else get_args(Placement)
    for placement in [settings.placement] if settings.placement else allowed:
        if placement != "colocated":
            found += [job.changed(placement=placement, generation_gpus=gpus) for gpus in splits]
        elif settings.placement or not settings.generation_gpus:
            found.append(job.changed(placement=placement))
    return found or [job]


@dataclass
class RlSearch:
    job: RlJob
    steps: list[WholeStep] = field(default_factory=list)  # all that were priced
    trainers: dict[int, Found] = field(default_factory=dict)  # by their GPUs
    _generations: dict[tuple[float, ...], tuple[Generation, RlPhase]] = field(default_factory=dict)

    def run(self, progress: Progress) -> list[WholeStep]:
        """The best step that fits for each layout, best first."""
        if self.job.scenario.search.power_budget_kw:
            raise InputError(
                "search.power_budget_kw doesn't size an RL job. Use search.facility_mw, and sweep "
                "hardware.power_limit_w."
            )
        replicas, tried, errors = Replicas(self.job), layouts(self.job), []
        best: list[WholeStep] = []
        for done, layout in enumerate(tried):
            try:
                layout.check()
                steps = [
                    step for trainer in self._trainers(layout) for step in self._steps(trainer, replicas)
                ]
            except InputError as error:  # the plan keys given may suit only some splits
                errors.append(error)
                continue
            self.steps += steps
            best += islice(ranked([step for step in steps if step.fits]), 1)
            progress((done + 1) / len(tried))
        if len(errors) == len(tried):
            raise errors[0]
        return list(ranked(best))

    def _trainers(self, layout: RlJob) -> Iterator[Trainer]:
        if (gpus := layout.training_gpus) not in self.trainers:
            plan, settings = layout.scenario.plan, layout.scenario.search
            update = full_length_update(layout, gpus * max(plan.micro_batch, default=1))
            self.trainers[gpus] = search(update.changed(search=settings.changed(top=TRAINER_PLANS)))
        found, given = self.trainers[gpus], layout.settings.offloads_trainer
        is_open = given is None and layout.is_colocated and layout.settings.engine_sleeps
        for plan in dict.fromkeys(one.scenario.plan for one in (*found.best, *found.front[-1:])):
            job = RlJob(layout.scenario.changed(plan=plan), layout.engine)
            for offloads in (False, True) if is_open else (given,):
                yield Trainer.of(job.changed(offloads_trainer=offloads))

    def _steps(self, trainer: Trainer, replicas: Replicas) -> Iterator[WholeStep]:
        """At each width in a scale-up domain, where time may rise and then fall. Beyond, while that gains."""
        beside_bytes, least = sum(beside_engine_bytes(trainer).values()), float("inf")
        sizes = engine_tps(trainer.job)
        for tp in sizes:
            engine = Engine(trainer.job, replicas.at(tp), beside_bytes)
            if not engine.fits and tp < sizes[-1]:
                continue
            key = (tp, engine.replicas, engine.kv_room_bytes)
            if key not in self._generations:
                generation = estimate_generation(engine)
                self._generations[key] = generation, generation.phase()
            step = WholeStep(trainer, *self._generations[key], trainer.mini_batch)
            yield step
            if score(step) >= least and tp >= trainer.job.scenario.scaleup_domain:
                return
            least = min(least, score(step))
