"""How far an RL step's estimate can be trusted. Its parts have been measured, but never the whole."""

from dataclasses import dataclass

from rackcast.models.evidence import Evidence, weakest
from rackcast.models.rl.step import WholeStep
from rackcast.models.serving.evidence import evidence as serving_evidence
from rackcast.models.training.evidence import evidence as training_evidence

NEVER_MEASURED = (
    "No whole RL step has been measured. This one joins the serving and training models, and leaves out "
    "the controller's own time."
)


@dataclass(frozen=True)
class RlEvidence:
    step: WholeStep
    training: Evidence
    serving: Evidence

    @classmethod
    def of(cls, step: WholeStep) -> "RlEvidence":
        return cls(step, training_evidence(step.trainer.fullest), serving_evidence(step.engine.replica))

    @property
    def whole(self) -> Evidence:
        warnings = dict.fromkeys([NEVER_MEASURED, *self.training.warnings, *self.serving.warnings])
        level = weakest(["extrapolated", self.training.level, self.serving.level])
        return Evidence(level, list(warnings), self.training.nearest)

    @property
    def interval_s(self) -> list[float] | None:
        """The step with both of its models at the same end of their own intervals."""
        times, rates = self.training.interval(1.0), self.serving.interval(1.0)
        if not (times and rates):
            return None
        ends = zip(reversed(rates), times, strict=True)
        return [self.step.scaled(1 / rate, time).time_s for rate, time in ends]

    @property
    def typical_error(self) -> float | None:
        """That of the less certain of its two models."""
        return max(filter(None, (self.training.typical_error, self.serving.typical_error)), default=None)
