"""FLOPs and memory beside Calculon's outputs, wherever the two make the same assumptions.

Calculon has no embedding, output head or FlashAttention, so the vocabulary is 1 and attention is unfused.
"""

import pytest

from rackcast.models.blocks import layer_total
from rackcast.models.blocks.attention import SCORE_SAVED_BYTES
from rackcast.models.parallel.runs import Runs
from rackcast.models.training.memory import stage_memory
from rackcast.models.training.stages import all_stages
from rackcast.traces import measured

OUTPUTS = measured.load("calculon_outputs")
TRAINING = OUTPUTS[OUTPUTS["training"]]
RECOMPUTE = {"none": "none", "attn_only": "selective", "full": "full"}


def cases(query):
    rows = TRAINING.query(query)
    return pytest.mark.parametrize("row", list(rows.itertuples()), ids=list(rows["case"]))


def runs_of(scenario, row):
    is_split = row.tensor_par_comm_type == "rs_ag"
    settings = {
        "model": "gpt3_175b",
        "model.layers": row.num_blocks,
        "model.hidden": row.hidden,
        "model.ffn_hidden": row.feedforward,
        "model.heads": row.attn_heads,
        "model.kv_heads": 1 if row.attention_type == "multiquery" else row.attn_heads,
        "model.head_dim": row.attn_size,
        "model.vocab": 1,
        "model.learned_positions": 0,
        "topology.gpus": row.num_procs,
        "workload.seq_len": row.seq_size,
        "workload.global_batch": row.batch_size,
        "software.flash_attention": False,
        "software.regathers_inputs": bool(row.seq_par_ag_redo),
        "plan.tp": row.tensor_par,
        "plan.pp": row.pipeline_par,
        "plan.vpp": row.pipeline_interleaving,
        "plan.micro_batch": row.microbatch_size,
        "plan.sequence_parallel": is_split,
        "plan.recompute": RECOMPUTE[row.activation_recompute],
        "plan.zero_stage": int(row.optimizer_sharding),
    }
    return Runs.of(scenario(settings))


def first_stage_bytes(runs, item):
    return stage_memory(runs, all_stages(runs)).items_bytes[item][0, 0]


def activation_bytes(runs):
    """Without the factor that was fitted to measured memory."""
    return first_stage_bytes(runs, "activations") / runs.profile.activation_factor


@cases("training")
def test_flops_weights_and_optimizer_state_agree(scenario, row):
    runs = runs_of(scenario, row)
    layer = layer_total(runs, "dense", lambda own, block: block.kernels(own))
    backward = layer.input_gradient + layer.weight_gradient + layer.attention_backward
    # Calculon also counts norms, softmax and activations, which matter only in the narrowest model.
    slack = 0.015 if row.hidden < 1024 else 0.003
    assert (layer.gemm + layer.attention).flops[0] == pytest.approx(row.block_fw_flops, rel=slack)
    assert backward.flops[0] == pytest.approx(row.block_agrad_flops + row.block_wgrad_flops, rel=slack)
    assert first_stage_bytes(runs, "optimizer") == pytest.approx(row.optimizer_space, rel=1e-3)
    if row.datatype == "float16":
        assert first_stage_bytes(runs, "weights") == pytest.approx(row.weight_space, rel=1e-3)


@cases("activation_recompute == 'full' and tensor_par_comm_type != 'rs_ag'")
def test_checkpoints_agree_under_full_recomputation(scenario, row):
    assert activation_bytes(runs_of(scenario, row)) == pytest.approx(row.act_checkpoint_size, rel=1e-3)


@cases("activation_recompute != 'full' and not fused_activation")
def test_activations_agree_where_calculon_keeps_the_activation_functions_input(scenario, row):
    # Calculon's figure includes the scores that one layer rebuilds, which we list as working memory.
    scores = row.microbatch_size * row.seq_size**2 * row.attn_heads / row.tensor_par
    rebuilt_bytes = SCORE_SAVED_BYTES * scores * (row.activation_recompute == "attn_only")
    assert activation_bytes(runs_of(scenario, row)) + rebuilt_bytes == pytest.approx(row.act_space, rel=0.03)
