"""How far an answer can be trusted: where a scenario leaves the measured runs behind, whatever it runs."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rackcast.models.nearest import Nearest
from rackcast.models.security.support import security_evidence, security_warnings
from rackcast.models.specs.cooling import Cooling
from rackcast.models.specs.scenario import Scenario

# `modelled` is for serving features that have never been measured, on hardware that has.
LEVELS = ("validated", "extrapolated", "modelled", "projected")
Gap = tuple[str, str]  # the best level that it allows, and the warning that says why


# Assumed: the typical error up to which an answer is validated, so that few are off by twice as much.
MOST_VALIDATED_ERROR = 0.1
# Assumed: how much what no measured run has raises the typical error.
DOUBTS = dict(zip(LEVELS, (1.0, 1.3, 1.7, 1.7), strict=True))


@dataclass(frozen=True)
class Evidence:
    level: str
    warnings: list[str]
    nearest: Nearest | None = None  # of this one job

    @classmethod
    def of(cls, scenario: Scenario, gaps: Iterable[Gap], nearest: Nearest | None, *also: str) -> "Evidence":
        """Validated needs the main quantity to be sure, and the latencies in `also`, such as tpot_ms."""
        warnings = {warning: level for level, warning in gaps}
        level = weakest([security_evidence(scenario), *warnings.values()])
        found = cls(
            level,
            [*warnings, *security_warnings(scenario)],
            nearest and replace(nearest, doubt=DOUBTS[level]),
        )
        errors = {quantity: found.error_in(quantity) or 0 for quantity in (None, *also)}
        worst, error = max(errors.items(), key=lambda pair: pair[1])
        if level != "validated" or (nearest and error <= MOST_VALIDATED_ERROR):
            return found
        where = f" in {worst.rpartition('_')[0].upper()}" if worst else ""
        reason = (
            "The measured runs most like this job are far from it, or we predicted them badly. "
            f"Expect an error of about {error:.0%}{where}."
            if nearest
            else "This calibration has not been checked against measured runs."
        )
        return replace(found, level="extrapolated", warnings=[reason, *found.warnings])

    def _nearest_in(self, quantity: str | None) -> Nearest | None:
        return replace(self.nearest, quantity=quantity) if self.nearest and quantity else self.nearest

    def error_in(self, quantity: str | None) -> float | None:
        """The median error to expect. `quantity` names another than the job's main one."""
        nearest = self._nearest_in(quantity)
        return math.expm1(nearest.typical_error.item()) if nearest else None

    @property
    def typical_error(self) -> float | None:
        return self.error_in(None)

    def level_of(self, quantity: str) -> str:
        is_unsure = (self.error_in(quantity) or 0) > MOST_VALIDATED_ERROR
        return weakest([self.level, "extrapolated"]) if is_unsure else self.level

    def interval(self, value: float | None, quantity: str | None = None) -> list[float] | None:
        """Where eight measurements in ten would lie."""
        nearest = self._nearest_in(quantity)
        return [end.item() for end in nearest.interval(value)] if nearest and value is not None else None

    def fields(self) -> dict[str, Any]:
        return {
            "evidence": self.level,
            "typical_error": self.typical_error,
            "nearest_runs": self.nearest.shown() if self.nearest else [],
        }


def weakest(levels: Iterable[str]) -> str:
    return max(levels, key=LEVELS.index)


def unbuilt_hardware(scenario: Scenario) -> Iterator[Gap]:
    """A GPU or a fabric that nobody can have measured."""
    gpu, datasheet, topology = scenario.hardware, scenario.datasheet, scenario.topology
    if datasheet is None:
        yield (
            "projected",
            f"{gpu.name} is uncalibrated: no measured run has its datasheet, so it borrows the "
            f"{gpu.architecture} efficiencies, and its error may lie outside the interval.",
        )
    elif changes := gpu.changes_from(datasheet):
        is_limited = scenario.rated_power_w > gpu.tdp_w
        yield (
            "projected",
            f"This GPU is uncalibrated: it differs from {datasheet.name} in {', '.join(changes)}."
            + (
                f" The chip is rated for {datasheet.tdp_w:g} W, so tdp_w limits its clock."
                if is_limited
                else ""
            ),
        )
    usual_domain = gpu.rack_domain or gpu.gpus_per_node
    if topology.kind == "full_flat":
        yield (
            "projected",
            "A FullFlat fabric has never been measured. Its NICs run at the scale-up rate or more.",
        )
    elif min(scenario.scaleup_domain, topology.gpus) > usual_domain:
        yield "projected", f"No {gpu.name} system has a scale-up domain of more than {usual_domain} GPUs."
    rates = ("scaleup_latency_us", "scaleup_efficiency", "scaleout_latency_us", "scaleout_efficiency")
    if given := [key for key in (*rates, "in_network_collectives") if getattr(topology, key) is not None]:
        yield "projected", f"The fabric's {', '.join(given)} are assumed, in place of measured values."


def unmeasured_features(scenario: Scenario, features: Mapping[str, object]) -> Iterator[Gap]:
    """`features` holds those of one kind of workload, each with whether it is in use."""
    gpu, topology = scenario.hardware, scenario.topology
    in_use = {
        **features,
        "an oversubscribed fabric": max(topology.oversubscription, topology.spine_oversubscription) > 1,
        "GPUs joined by PCIe alone": scenario.scaleup_kind == "pcie" and topology.gpus > 1,
        "a lowered power limit": gpu.limit_w < gpu.tdp_w,
        "this cooling": scenario.cooling != Cooling(name=scenario.cooling.name),
    }
    if found := [what for what, is_used in in_use.items() if is_used]:
        kind = scenario.workload.kind
        yield "extrapolated", f"Modelled, but checked against no measured {kind} run: {', '.join(found)}."
