"""A slow, small GPU and small models, so that memory runs short within a few seconds and requests."""

import numpy as np
import pytest

from rackcast.models.serving.requests import Requests, as_column
from rackcast.models.serving.run import prepare, traffic_of
from rackcast.models.specs.gpu import Gpu
from rackcast.models.specs.model import Model
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.catalogue import open_catalogue

GPU = Gpu(
    architecture="hopper",
    dense_bf16_tflops=30,
    dense_fp8_tflops=60,
    hbm_gb_per_s=100,
    hbm_gib=4,
    scaleup_gb_per_s=50,
    pcie_gb_per_s=8,
)
SHAPE = {"hidden": 2048, "heads": 16, "kv_heads": 16, "head_dim": 128, "vocab": 8000}
MODELS = {
    "small": Model(name="small", layers=8, ffn_hidden=4096, **SHAPE),  # 0.7 GiB
    "medium": Model(name="medium", layers=16, ffn_hidden=4096, **SHAPE),  # 1.3 GiB
    "large": Model(name="large", layers=32, ffn_hidden=4096, **SHAPE),  # 2.6 GiB
    "huge": Model(name="huge", layers=44, ffn_hidden=4096, **SHAPE),  # more than the GPU
    "windowed": Model(
        name="windowed", layers=32, ffn_hidden=4096, sliding_window=384, sliding_layers=16, **SHAPE
    ),
    "moe": Model(name="moe", layers=8, ffn_hidden=4096, experts=8, top_k=2, expert_ffn_hidden=1024, **SHAPE),
}


@pytest.fixture(scope="session")
def toy():
    """`toy(tenants, policy, gpus, ...)` is a run that is laid out and not yet started."""

    def build(
        tenants, policy="dedicated", gpus=1, *, jump=True, workload=None, recorded=None, top=None, **settings
    ):
        gpu = GPU.changed(**settings.pop("gpu", {}))
        scenario = Scenario.model_validate(
            {
                "hardware": gpu,
                "model": MODELS["small"],
                "topology": {"gpus": gpus},
                "workload": {
                    "kind": "serving",
                    "duration_s": 8,
                    "tenants": [{"name": f"t{index}", **tenant} for index, tenant in enumerate(tenants)],
                    **(workload or {}),
                },
                "serving_policy": {
                    **open_catalogue().definition("serving_policy", policy),
                    "token_budget": 512,
                    "max_sequences": 32,
                    **settings,
                },
                **(top or {}),
            }
        )
        return prepare(scenario, traffic_of(scenario, MODELS, recorded), jump)

    return build


@pytest.fixture(scope="session")
def ran(toy):
    """The same, run to its end."""

    def run(*arguments, **settings):
        result = toy(*arguments, **settings)
        result.cluster.run()
        return result

    return run


@pytest.fixture(scope="session")
def table():
    """Rows of (arrival, input, output), for one tenant. A fourth cell lists the prompt's (label, end)."""

    def build(*rows):
        arrival_s, inputs, outputs, *segments = zip(*rows, strict=True)
        return Requests(
            np.array(arrival_s, float),
            np.zeros(len(rows), int),
            np.array(inputs),
            np.array(outputs),
            ("t0",),
            as_column(segments[0]) if segments else None,
        )

    return build
