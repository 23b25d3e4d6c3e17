import pytest

from rackcast.pipeline.prediction.rows import Names, PredictionWarning
from rackcast.pipeline.prediction.training import scenario_of

DENSE = {"gpu": "h100_sxm", "gpus": 8, "model": "llama3_8b", "seq_len": 4096, "global_batch": 64}
MOE = DENSE | {"model": "qwen3_30b_a3b", "gpus": 64, "ep": 8, "framework": "megatron-core"}


@pytest.fixture(scope="module")
def read():
    names = Names()
    return lambda base, **cells: scenario_of(base | cells, names)


@pytest.mark.parametrize(
    ("cells", "attention_kernel", "loss", "overlaps_sends"),
    [
        ({"framework": "nemo"}, "tuned", "fused", True),
        ({"framework": "nemo", "software_year": 2024}, "early", "fused", True),
        ({"framework": "nemo", "software_year": 2023}, "flash2", "fused", True),
        ({"framework": "megatron-lm", "flash_attention": False}, "flash2", "fused", False),
        (
            {"framework": "megatron-lm", "flash_attention": False, "software_year": 2025},
            "tuned",
            "fused",
            True,
        ),
        ({"framework": "torchtitan", "software_year": 2024}, "flash2", "torch_fp32", True),
        ({"framework": "torchtitan", "software_year": 2026}, "tuned", "fused", True),
    ],
)
def test_a_framework_is_priced_as_it_was_in_the_rows_year(
    read, cells, attention_kernel, loss, overlaps_sends
):
    software = read(DENSE, **cells).software
    assert software.attention_kernel == attention_kernel
    assert (software.loss, software.overlaps_sends) == (loss, overlaps_sends)


def test_recipes_that_force_balance_say_so(read):
    assert read(MOE, routing="dropless").training.routing == "dropless"
    with pytest.warns(PredictionWarning, match="force balanced routing"):
        assert read(MOE, routing="dropless", framework="megatron-bridge").training.routing == "balanced"


@pytest.mark.parametrize(
    ("cells", "style"),
    [
        ({"recompute": "selective"}, "attention_core"),
        ({"recompute": "selective", "seq_len": 16384}, "moe_layer"),
        ({"recompute": "none", "seq_len": 16384}, "attention_core"),
    ],
)
def test_selective_takes_in_the_moe_layer_only_where_less_would_not_fit(read, cells, style):
    assert read(MOE, **cells).software.selective_recompute == style
