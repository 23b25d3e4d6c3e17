import pytest

from rackcast.models.blocks import layer_total
from rackcast.models.parallel.runs import Runs


@pytest.fixture(scope="module")
def runs(scenario):
    return lambda overrides: Runs.of(scenario("topology.gpus=64", *overrides.split()))


@pytest.fixture(scope="module")
def layer(runs):
    """`layer("model=gemma3_4b", "dense", "kernels")` is the sum of that method over the layer's blocks."""

    def total(overrides, kind, method):
        return layer_total(runs(overrides), kind, lambda own, block: getattr(block, method)(own))

    return total
