"""What people call config keys, result fields and choices, and the units that they read them in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rackcast.models.units import DAY_S
from rackcast.pipeline.output import readable


@dataclass(frozen=True)
class Quantity:
    name: str
    unit: str = ""
    scale: float = 1  # from the key's unit to this one

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


# Those that `quantity` can't spell from the key itself.
_QUANTITIES = {
    "tokens_per_s": Quantity("Throughput", "tokens/s"),
    "output_tokens_per_s": Quantity("Output", "tokens/s"),
    "tokens_per_joule": Quantity("Efficiency", "tokens/J"),
    "time_to_train_s": Quantity("Time to train", "days", 1 / DAY_S),
    "cost_usd_per_billion_tokens": Quantity("Cost", "$ per billion tokens"),
    "cost_usd_per_million_tokens": Quantity("Price", "$ per million tokens"),
    "cost_usd_per_hour": Quantity("Cost", "$ an hour"),
    "affordable_output_tokens_per_s": Quantity("Affordable output", "tokens/s"),
    "capex_usd": Quantity("Capital", "$"),
    "mfu": Quantity("MFU", "%", 100),
    "goodput": Quantity("Goodput", "%", 100),
    "fit_probability": Quantity("Odds of fitting", "%", 100),
    "typical_error": Quantity("Typical error", "%", 100),
    "slo_attainment": Quantity("Within the SLO", "%", 100),
    "prefix_hit_rate": Quantity("Prefix hits", "%", 100),
    "ttft_p99_ms": Quantity("First token, p99", "ms"),
    "tpot_p99_ms": Quantity("Each token, p99", "ms"),
    "security_slowdown": Quantity("Security slowdown", "times"),
    "hardware": Quantity("GPU"),
    "hardware.hbm_gib": Quantity("HBM capacity", "GiB"),
    "hardware.hbm_gb_per_s": Quantity("HBM bandwidth", "GB/s"),
    "topology.nic_gbps_per_gpu": Quantity("Network", "Gb/s per GPU"),
    "cost.gpu_usd": Quantity("GPU price", "$"),
    "cost.gpu_hour_usd": Quantity("Rent", "$ per GPU-hour"),
    "cost.usd_per_kwh": Quantity("Electricity", "$ per kWh"),
    "workload.seq_len": Quantity("Sequence length", "tokens"),
    "workload.rate_per_s": Quantity("Load", "requests/s"),
    "plan.tp": Quantity("Tensor parallelism"),
    "plan.pp": Quantity("Pipeline stages"),
    "plan.cp": Quantity("Context parallelism"),
    "plan.ep": Quantity("Expert parallelism"),
}
_UNITS = {
    **{"gb_per_s": "GB/s", "per_s": "per s", "s": "s", "ms": "ms", "us": "µs", "days": "days", "usd": "$"},
    **{"w": "W", "kw": "kW", "mw": "MW", "j": "J", "c": "°C", "mhz": "MHz", "gib": "GiB", "mib": "MiB"},
    **{"hours": "hours", "years": "years", "tflops": "TFLOP/s"},
}
_INITIALS = re.compile(r"\b(gpu|hbm|kv|slo|ttft|tpot|sm|pue|mtbf|nic|tdp|tp|pp|vpp|dp|cp|ep|etp)(s?)\b")
_GPU = re.compile(r"([abhlv]\d+s?|gb\d+|mi\d+x?|rtx)(_|$)")
_SECURITY = {
    "none": "Unprotected",
    "hopper_spt": "Hopper single-GPU",
    "hopper_ppcie": "Hopper protected PCIe",
    "blackwell_spt": "Blackwell single-GPU",
    "blackwell_mpt": "Blackwell multi-GPU",
    "link_gcm": "AES-GCM on links",
    "inline_gcm": "Inline AES-GCM",
    "co_encryption": "Co-encryption",
    "tdisp": "TDISP",
}
# Other values that the studies' tables hold.
TERMS = {
    **{"vllm": "vLLM", "sglang": "SGLang", "trtllm": "TensorRT-LLM", "nim": "NIM", "idle_sms": "idle SMs"},
    **{name: name.replace("_", " ") for name in ("round_robin", "shared_pool", "secure_collectives")},
    **{name: name.replace("_", "-") for name in ("least_loaded", "cache_aware", "send_recv")},
    **{name: name.replace("_", "-") for name in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")},
}


def in_words(name: str) -> str:
    words = _INITIALS.sub(lambda match: match[1].upper() + match[2], name.replace("_", " "))
    return words[:1].upper() + words[1:]


def quantity(key: str) -> Quantity:
    """A name's last word gives its unit, as in `power_limit_w`."""
    if key in _QUANTITIES:
        return _QUANTITIES[key]
    name = key.rpartition(".")[2]
    suffix = next((suffix for suffix in _UNITS if name.endswith(f"_{suffix}")), "")
    return Quantity(in_words(name.removesuffix(f"_{suffix}")), _UNITS.get(suffix, ""))


def gpu_name(choice: str) -> str:
    """Such as "H200" or "A100 80 GB". The name of a user's own GPU stays as it is."""
    if not _GPU.match(choice):
        return choice
    words = choice.upper().replace("_SXM", "").replace("PCIE", "PCIe").split("_")
    return " ".join(f"{word} GB" if re.fullmatch(r"\d{2,3}", word) else word for word in words)


def model_name(choice: str) -> str:
    """Such as "Llama 3 70B"."""
    words = (
        re.sub(r"(?<=\d)p(?=\d)", ".", in_words(choice))
        .replace("Deepseek", "DeepSeek")
        .replace("Qwen25", "Qwen2.5")
    )
    words = re.sub(r"^(Gpt|Mpt|Glm|Opt)|\boss\b", lambda match: match[0].upper(), words)
    words = re.sub(r"^GPT ?(?=\d\b|OSS)", "GPT-", re.sub(r"^(Llama|Gemma|Nemotron)(?=\d)", r"\1 ", words))
    return re.sub(r"\b(a?[\d.]+[bmt]|[vkrm]\d+)\b|(?<=x)\d+b\b", lambda match: match[0].upper(), words)


def topology_name(choice: str) -> str:
    """The co-design study's fabrics have their paper's names."""
    if domain := re.fullmatch(r"two_tier_hbd(\d+)", choice):
        return f"TwoTier-HBD{domain[1]}"
    return "FullFlat" if choice == "full_flat_optical" else in_words(choice)


def choice_name(key: str, value: str) -> str:
    if key == "security":
        return _SECURITY.get(value, value)
    if key == "serving_policy":
        return value.replace("_tp", " TP").replace("_", " ")
    return {"hardware": gpu_name, "model": model_name, "topology": topology_name}.get(key, str)(value)


def _value_name(key: str, value: object) -> str:
    """A choice's name explains itself; a number needs to say what it counts."""
    if isinstance(value, str) and "." not in key:
        return choice_name(key, value)
    if key == "topology.gpus":
        return f"{value} GPUs"
    if str(value).lower() == "true":
        return quantity(key).name
    return f"{quantity(key).name} {readable(value)} {quantity(key).unit}".strip()


def point_name(point: Mapping[str, object]) -> str:
    """Such as "H200, Power limit 500 W"."""
    return ", ".join(_value_name(key, value) for key, value in point.items())
