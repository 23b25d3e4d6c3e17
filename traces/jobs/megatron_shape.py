"""What Megatron's arguments say of a model and its stages, beyond what a row of runs can hold."""

import re
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.search.flags import megatron_shape as flags
from rackcast.models.specs.layer_order import LETTERS, even_order
from rackcast.models.specs.model import MAX_LAYERS
from rackcast.traces.logs.megatron_arguments import Arguments

_REPEAT = re.compile(r"\(([^()]*)\)(?:\*([0-9]{1,9}))?|([A-Za-z])\*([0-9]{1,9})")


def _written_out(args: Arguments, name: str, text: str) -> str:
    while found := _REPEAT.search(text):
        part, times = found[1] or found[3] or "", int(found[2] or found[4] or 1)
        if len(text) + len(part) * times > 4 * MAX_LAYERS:
            raise InputError(f"{args.path}: {name} has more than {MAX_LAYERS:,} layers, which is the limit.")
        text = text[: found.start()] + part * times + text[found.end() :]
    return text


def each_layer(args: Arguments, name: str) -> list[bool]:
    """From a list such as `[0]*3+[1]*58`. Empty if the argument is none."""
    if "[" not in (text := re.sub(r"[\s,'\"]", "", args.text(name))):
        return []
    text = re.sub(r"(?<![\d*])(\d+)\*(\[\d*\])", r"\2*\1", text).replace("[", "(").replace("]", ")")
    if not re.fullmatch("[01]+", digits := _written_out(args, name, text).replace("+", "")):
        raise InputError(
            f"{args.path}: {name} is {args.text(name)!r:.80}. Write a list such as [0]*3+[1]*58."
        )
    return [digit == "1" for digit in digits]


def _all_but_every(args: Arguments, name: str, layers: int) -> list[bool]:
    if listed := each_layer(args, name):
        return listed
    every = args.count(name, 0)
    return [not every or (layer + 1) % every > 0 for layer in range(layers)]


def hybrid_stages(args: Arguments) -> list[str]:
    """The letters of each stage of a model whose layers are one block each."""
    pattern = (args.text("hybrid_layer_pattern") or args.text("hybrid_override_pattern")).upper()
    return pattern.partition("/")[0].split("|") if pattern else []


def _state(args: Arguments, kind: str, layers: int) -> dict[str, Any]:
    sizes = {key: args.count(name, default) for key, (name, default) in flags.STATE_SIZES[kind].items()}
    heads = sizes["state_value_heads"] or 2 * args.count("hidden_size") // max(sizes["state_value_dim"], 1)
    named = {"state_kind": kind, "state_layers": layers, "conv_kernel": flags.MAMBA_CONV_KERNEL}
    return named | sizes | {"state_value_heads": heads}


def _order(args: Arguments, layers: int) -> dict[str, Any]:
    if order := "".join(hybrid_stages(args)):
        state = _state(args, "mamba2", order.count("M")) if "M" in order else {}
        return state | {"layers": len(order), "layer_pattern": order, "dense_layers": order.count("-")}
    if args.text("expert_interval"):
        every = max(args.count("expert_interval"), 1)
        routed = [(layer + 1) % every == 0 for layer in range(layers)]
    else:
        routed = each_layer(args, "moe_layer_freq") or [
            layer % max(args.count("moe_layer_freq", 1), 1) == 0 for layer in range(layers)
        ]
    is_linear = args.text("experimental_attention_variant").startswith(("gated_delta", "gdn"))
    states = _all_but_every(args, "linear_attention_freq", layers) if is_linear else [False] * layers
    if not len(routed) == len(states) == layers:
        raise InputError(
            f"{args.path} lists other than its {layers} layers in moe_layer_freq or linear_attention_freq."
        )
    order = "".join(
        LETTERS["state" if is_state else "attention", "experts" if is_routed and args.experts else "mlp"]
        for is_state, is_routed in zip(states, routed, strict=True)
    )
    dense = layers - sum(routed) * bool(args.experts)
    is_even = order == even_order(layers, layers - sum(states), sum(states), dense)
    state = _state(args, "gated_delta", sum(states)) if any(states) else {}
    return state | {
        "dense_layers": dense if args.experts else None,
        "layer_pattern": None if is_even else order,
    }


def further_shape(args: Arguments, layers: int) -> dict[str, Any]:
    if layers > MAX_LAYERS:
        raise InputError(f"{args.path} has {layers:,} layers, and the limit is {MAX_LAYERS:,}.")
    shape = _order(args, layers)
    shape |= {key: args.flag(flags.SWITCHES[key]) or None for key in ("qk_norm", "routing_bias")}
    is_unbiased = args.flag("disable_bias_linear") or args.text("add_bias_linear") == "False"
    shape["expert_bias"] = bool(args.experts and not is_unbiased) or None
    if args.flag("multi_latent_attention"):
        shape["qk_norm"] = None  # it norms the latents, which that block always does
    sparse = flags.INDEX_SIZES if args.text("experimental_attention_variant") == "dsa" else {}
    shape |= {key: args.count(name, 0) or None for key, name in (flags.GROUP_SIZES | sparse).items()}
    if window := re.search("[0-9]{1,9}", args.text("window_size")):
        sliding_layers = sum(_all_but_every(args, "window_attn_skip_freq", layers))
        shape |= {"sliding_window": int(window[0]) + 1, "sliding_layers": sliding_layers}
    if args.text("position_embedding_type") == "learned_absolute":
        shape["learned_positions"] = args.count("max_position_embeddings", 0)
    return shape


def _chunks(args: Arguments, layers: int, pp: int) -> list[int]:
    """The layers of each virtual stage, in the order that a microbatch meets them."""
    if len(stages := hybrid_stages(args)) > 1:
        return list(map(len, stages))
    name = "pipeline_model_parallel_layout"
    if "|" in (layout := args.text(name)):
        return [stage.count("t") for stage in _written_out(args, name, layout).split("|")]
    first, last = (
        args.count(
            f"decoder_{end}_pipeline_num_layers", args.count(f"num_layers_in_{end}_pipeline_stage", -1)
        )
        for end in ("first", "last")
    )
    ends = [args.flag(f"account_for_{part}_in_pipeline_split") for part in ("embedding", "loss")]
    fixed = [count for count in (first, last) if count >= 0]
    share = (layers + sum(ends) - sum(fixed)) // max(pp - len(fixed), 1)
    if not fixed and not any(ends):
        return []
    return [
        share - ends[0] if first < 0 else first,
        *[share] * (pp - 2),
        share - ends[1] if last < 0 else last,
    ]


def stages(args: Arguments, layers: int, pp: int) -> dict[str, Any]:
    """`vpp`, and `layers_per_stage` where they differ."""
    if not 1 < pp <= MAX_LAYERS:
        return {"vpp": 1}
    chunks = _chunks(args, layers, pp)
    by_rank = [sum(chunks[rank::pp]) for rank in range(pp)]
    vpp = args.count("virtual_pipeline_model_parallel_size", 0) or args.count(
        "num_virtual_stages_per_pipeline_rank", 0
    )
    if chunk_layers := args.count("num_layers_per_virtual_pipeline_stage", 0):
        vpp = vpp or -(-layers // (pp * chunk_layers))
    return {
        "vpp": vpp or max(len(chunks) // pp, 1),
        "layers_per_stage": by_rank if len(set(by_rank)) > 1 else None,
    }
