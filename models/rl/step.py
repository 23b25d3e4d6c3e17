"""A whole RL step from its phases: its time, memory, energy and cost."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rackcast.models.economics.training_cost import TrainingCost
from rackcast.models.parallel.runs import Runs
from rackcast.models.rl import handover
from rackcast.models.rl.engine import Engine, Replicas
from rackcast.models.rl.generation import Generation, estimate_generation
from rackcast.models.rl.job import RlJob
from rackcast.models.rl.phase import RlPhase
from rackcast.models.rl.trainer import Trainer
from rackcast.models.search.pricing import run_cost
from rackcast.models.training.memory import fit_probability, usable_bytes
from rackcast.models.training.step import TRAINING_PASSES, model_flops, model_flops_utilisation
from rackcast.models.units import GIB

ROLLOUT = ("generation", "reward")  # the phases that can overlap the trainer's


def beside_engine_bytes(trainer: Trainer) -> dict[str, float]:
    """What the trainer holds on the engine's GPUs. An engine that never sleeps must leave it its peak."""
    job = trainer.job
    if not job.is_colocated:
        return {}
    if not job.settings.engine_sleeps:
        return trainer.memory_bytes | {"cached": 0.0}
    return ({} if job.offloads_trainer else trainer.state_bytes) | {
        "reference": trainer.memory_bytes["reference"]
    }


def engine_beside(trainer: Trainer, replicas: Replicas) -> Engine:
    return Engine.of(trainer.job, replicas, sum(beside_engine_bytes(trainer).values()))


@dataclass(frozen=True)
class WholeStep:
    trainer: Trainer
    generation: Generation
    generating: RlPhase
    mini_batch: RlPhase  # one update

    @classmethod
    def estimated(cls, job: RlJob) -> "WholeStep":
        job.check()
        trainer = Trainer.of(job)
        generation = estimate_generation(engine_beside(trainer, Replicas(job)))
        return cls(trainer, generation, generation.phase(), trainer.mini_batch)

    @property
    def job(self) -> RlJob:
        return self.trainer.job

    @property
    def engine(self) -> Engine:
        return self.generation.engine

    def scaled(self, generation: float, training: float) -> "WholeStep":
        return replace(
            self, generating=self.generating.times(generation), mini_batch=self.mini_batch.times(training)
        )

    @cached_property
    def _waiting(self) -> RlPhase:
        return RlPhase.without_kernels(self.job.scenario, 1.0, self.job.generation_gpus)

    @cached_property
    def phases(self) -> dict[str, RlPhase]:
        job, trainer, engine = self.job, self.trainer, self.engine
        sync_s = handover.weight_sync_s(trainer, engine)
        return {
            "generation": self.generating,
            "reward": self._waiting.times(job.settings.reward_s),
            **{name: self.mini_batch.times(multiple) for name, multiple in trainer.passes.items()},
            "weight_sync": RlPhase.without_kernels(job.scenario, sync_s, job.gpus, uses_links=True),
            "switch": self._waiting.times(handover.switch_s(trainer, engine)),
        }

    @cached_property
    def breakdown_s(self) -> dict[str, float]:
        """Where the two sides overlap, the shorter one is hidden. Both stop for the sync."""
        parts_s = {name: phase.time_s for name, phase in self.phases.items()}
        if self.job.placement != "overlapped":
            return parts_s
        hidden = min(
            (ROLLOUT, tuple(self.trainer.passes)), key=lambda side: sum(map(parts_s.__getitem__, side))
        )
        return parts_s | dict.fromkeys(hidden, 0.0)

    @property
    def time_s(self) -> float:
        return sum(self.breakdown_s.values())

    @property
    def tokens(self) -> int:
        """Those that are trained on: each answer with its prompt."""
        return int(self.job.sequence_tokens.sum())

    @property
    def mfu(self) -> float:
        """The update, and a forward pass each for generation and the two scorings, without padding."""
        runs, workload = self.trainer.runs, self.trainer.update.training
        full = Runs.of(self.trainer.update.changed(workload=workload.changed(training_mode="rl")))
        forward_share = model_flops(full) / TRAINING_PASSES / model_flops(runs)
        forwards = 1 + self.job.loop.old_log_probs + self.job.loop.reference_log_probs
        updates = self.tokens / runs.step_tokens * (1 + forwards * forward_share)
        return (model_flops_utilisation(runs, self.time_s) * updates * runs.gpus / self.job.gpus).item()

    def _mean(self, figure: str) -> float:
        """Over all GPUs and the whole step. A GPU waits whenever it is in no phase."""
        waiting, gpu_s = getattr(self._waiting, figure), self.time_s * self.job.gpus
        return (
            waiting
            + sum((getattr(one, figure) - waiting) * one.gpu_s for one in self.phases.values()) / gpu_s
        )

    @property
    def energy_j(self) -> float:
        return self._mean("mean_power_w") * self.time_s * self.job.gpus

    @property
    def swing_w(self) -> float:
        """The average GPU's power in the busiest phase, or two where they overlap, over that of waiting."""
        added_w = {
            name: (phase.mean_power_w - self._waiting.mean_power_w) * phase.gpus / self.job.gpus
            for name, phase in self.phases.items()
        }
        both_w = added_w["generation"] + max(added_w[name] for name in self.trainer.passes)
        return both_w if self.job.placement == "overlapped" else max(added_w.values())

    def power_fields(self) -> dict[str, float]:
        ran = [phase for phase in self.phases.values() if phase.time_s]
        return {
            "energy_j": self.energy_j,
            "tokens_per_joule": self.tokens / self.energy_j,
            "mean_power_w": self._mean("mean_power_w"),
            "peak_power_w": max(phase.peak_power_w for phase in ran),
            "peak_temperature_c": max(phase.peak_temperature_c for phase in ran),
            "mean_clock_mhz": self._mean("mean_clock_mhz"),
        }

    @cached_property
    def cost(self) -> TrainingCost:
        job, workload = self.job, self.job.scenario.training
        mean_length = job.settings.prompt_tokens + job.mean_answer_tokens
        runs = Runs.of(job.scenario.changed(workload=workload.changed(seq_len=mean_length)))
        return run_cost(runs, np.asarray(self.time_s), np.asarray(self.energy_j))

    @cached_property
    def memory_bytes(self) -> dict[str, dict[str, float]]:
        """By phase and item, on the fullest GPU."""
        job, trainer, engine = self.job, self.trainer, self.engine
        generating = beside_engine_bytes(trainer) | engine.memory_bytes
        if job.is_colocated and not job.settings.engine_sleeps:
            return {"generation": generating, "update": generating}
        update = dict(trainer.memory_bytes)
        # The allocator gives its cached blocks back to make room for the reference.
        update["cached"] -= min(max(sum(update.values()) - self.usable_bytes, 0), update["cached"])
        phases = {"generation": generating, "update": update}
        if job.is_colocated:  # both copies of the weights are held at once, with no KV
            state = beside_engine_bytes(trainer) | {"weights": trainer.state_bytes["weights"]}
            phases["weight_sync"] = state | {"engine_weights": engine.deployment.weight_bytes}
        return phases

    @property
    def usable_bytes(self) -> float:
        return np.asarray(usable_bytes(self.trainer.runs)).item()

    @property
    def peaks_bytes(self) -> dict[str, float]:
        return {phase: sum(items.values()) for phase, items in self.memory_bytes.items()}

    @property
    def fullest_phase(self) -> str:
        return max(self.peaks_bytes, key=self.peaks_bytes.__getitem__)

    @property
    def second_tier_bytes(self) -> float:
        return self.trainer.second_tier_bytes + handover.offloaded_bytes(self.trainer, self.engine)

    @property
    def fits_host(self) -> bool:
        return self.second_tier_bytes <= self.job.scenario.hardware.second_tier_gib * GIB

    @property
    def fit_probability(self) -> float:
        """An engine sizes its cache to what is free, so only the update's memory is in doubt."""
        held = self.memory_bytes["update"]
        fill = np.array((sum(held.values()) - held.get("cached", 0)) / self.usable_bytes)
        is_otherwise_sound = self.fits_host and set(self.overfull_phases) <= {"update"}
        return is_otherwise_sound * fit_probability(self.trainer.runs, fill).item()

    @property
    def overfull_phases(self) -> list[str]:
        # A byte's slack, for an allocator that holds exactly all there is.
        overfull = {phase for phase, size in self.peaks_bytes.items() if size > self.usable_bytes + 1}
        return sorted(overfull | (set() if self.engine.fits else {"generation"}))

    @property
    def fits(self) -> bool:
        return self.fits_host and not self.overfull_phases
