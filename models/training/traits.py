"""What makes two training runs alike. The weights are assumed: 1 is about as much as another framework."""

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.nearest import Trait
from rackcast.models.parallel.plans import FULL
from rackcast.models.parallel.runs import Runs
from rackcast.models.training.stages import layer_weights_used
from rackcast.models.training.step import StepCost

STEP_TIME = "step_time_s"


def traits(runs: Runs, step: StepCost) -> dict[str, Trait]:
    model, plan, workload, software = runs.model, runs.plan, runs.workload, runs.software
    is_moe = model.moe_layers > 0

    def share(*parts: str) -> Array:
        return sum(step.breakdown_s[part] for part in parts) / step.time_s

    return {
        "framework": Trait(0.5, software.name),
        "family": Trait(0.5, software.family),
        "fused": Trait(0.3, software.is_fused),
        "gpu": Trait(0.3, runs.device.gpu.name),
        "architecture": Trait(0.7, runs.device.gpu.architecture),
        "log2_gpus": Trait(0.08, np.log2(runs.gpus)),
        "log2_active_weights": Trait(0.12, np.log2(layer_weights_used(runs))),
        "log2_seq_len": Trait(0.12, np.log2(workload.attended_tokens)),
        "moe": Trait(1.0, is_moe, widens=True),
        "dropless": Trait(0.5, is_moe & workload.is_dropless),
        "state_layers": Trait(0.5, model.state_layers > 0),
        "adapters": Trait(0.4, workload.has_adapters),
        "gemm_bytes": Trait(0.3, workload.gemm_element_bytes),
        **{axis: Trait(0.2, getattr(plan, axis) > 1) for axis in ("tp", "pp", "cp")},
        "fsdp": Trait(0.2, plan.zero_stage == 3),
        "full_recompute": Trait(0.2, plan.recompute == FULL),
        # Where a step's time goes says which of our formulas it rests on.
        "host_share": Trait(3.0, share("launch", "host")),
        "traffic_share": Trait(3.0, share("tp", "cp", "ep", "pp", "dp", "offload")),
    }
