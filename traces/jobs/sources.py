"""Tells which framework a config or a command is for, and follows the configs that it names."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from rackcast.models.errors import InputError
from rackcast.traces.files import read_json, read_text
from rackcast.traces.jobs.job import Job
from rackcast.traces.jobs.options import MAX_OPTIONS, Options, Values, flags_in, flattened
from rackcast.traces.reading import Probe
from rackcast.traces.shell.script import Command, find_file
from rackcast.traces.shell.unknown import shown

ENGINES = ("vllm", "sglang", "trtllm")
TRAINERS = ("axolotl", "llama_factory", "trl", "transformers")
# The first that has one of its keys. A command is told by its flags too, if its program doesn't say.
_KEYS = {
    "accelerate": "distributed_type compute_environment",
    "axolotl": "base_model",
    "llama_factory": "finetuning_type cutoff_len",
    "torchtitan": "model.flavor job.config_file training.seq_len parallelism.tensor_parallel_degree",
    "megatron": "num_layers tensor_model_parallel_size hybrid_layer_pattern",
    "trl": "packing use_peft max_length activation_offloading",
    "transformers": "per_device_train_batch_size model_name_or_path",
    "deepspeed": "zero_optimization train_micro_batch_size_per_gpu train_batch_size",
}
_PROGRAMS = {
    "vllm": r"vllm serve|vllm\.entrypoints\.(openai\.)?api_server|vllm-openai(:\S+)?",
    "sglang": r"sglang\.launch_server|sglang serve",
    "trtllm": r"trtllm-serve( serve)?",
    "torchtitan": r"torchtitan\.train|run_train\.sh",
    "axolotl": r"axolotl train|axolotl\.cli\.train",
    "llama_factory": r"(llamafactory-cli|lmf) train",
    "trl": r"trl (sft|dpo|grpo|kto|rloo|reward)|trl\.scripts\.\w+",
    "verl": r"(verl|recipe)\.[\w.]*main_(ppo|dapo)",
    "": r"\S+\.py",
}
_LAUNCHERS = (
    r"torchrun|torch\.distributed\.\w+|accelerate launch|deepspeed +-\S+|bash \S+\.sh|\S*run_train\.sh"
)
# The options that name another config, and what that is.
_LINKS = {
    "job.config_file": "torchtitan",
    "config_file": "accelerate",
    "accelerate_config": "accelerate",
    "deepspeed": "deepspeed",
    "deepspeed_config": "deepspeed",
    "deepspeed_config_file": "deepspeed",
    "deepspeed_config.deepspeed_config_file": "deepspeed",
    "config": "",  # of the same kind
    "extra_llm_api_options": "",
}


@dataclass(frozen=True)
class Source:
    kind: str
    path: Path
    origin: str  # where messages say that it is
    values: Values
    command: Command | None = None
    launcher: Sequence[str] = ()  # a command's words before its program
    program: str = ""
    strays: Sequence[str] = ()
    linked: list["Source"] = field(default_factory=list)
    is_missing: bool = False

    def with_linked(self) -> Iterator["Source"]:
        for source in self.linked:
            yield from source.with_linked()
        yield self


def _kind_of(values: Values) -> str:
    return next((kind for kind, keys in _KEYS.items() if values.keys() & keys.split()), "")


def _values(content: Any, path: Path) -> Values:
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write one `key: value` a line, with a space after `:`.")
    if len(pairs := list(islice(flattened(content), MAX_OPTIONS + 1))) > MAX_OPTIONS:
        raise InputError(f"{path} has more than {MAX_OPTIONS:,} settings, which is the limit.")
    return dict(pairs)


def _yaml(text: str, path: Path) -> Any:
    """As the frameworks read it: the last of a repeated key wins."""
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line, problem = f", line {mark.line + 1}" if mark else "", getattr(error, "problem", "it is not YAML")
        raise InputError(f"{path}{line}: {problem}. Correct the YAML, indenting with spaces.") from None


def syntax_of(text: str) -> str:
    """`json`, `toml` or `yaml`, by the first line that says anything. Otherwise nothing."""
    first = next(iter(re.findall(r"(?m)^[ \t]*(?!#|---|```)(\S.*)", text)), "")
    patterns = {
        "json": r'\{\s*("|$)',
        "toml": r"\[[\w.]+\]\s*(#|$)|[\w.]+ += ",
        "yaml": r"""["']?[\w-]+["']? ?:(\s|$)""",
    }
    return next((name for name, pattern in patterns.items() if re.match(pattern, first)), "")


def looks_like_job(probe: Probe) -> bool:
    """A shell script, a command pasted alone, or a config with a key that tells its framework."""
    if syntax_of(probe.text):
        keys = (key.rpartition(".")[2] for keys in _KEYS.values() for key in keys.split())
        return bool(re.search(rf"""\b({"|".join(keys)}|tensor.parallel.size)["']? *[:=]""", probe.text))
    starters = "|".join([*filter(None, map(_PROGRAMS.get, (*ENGINES, *TRAINERS, "verl"))), _LAUNCHERS])
    return bool(re.search(rf"\A#!.*sh\b|^#SBATCH|^[\w =,./-]{{0,200}}\b({starters})\s", probe.text, re.M))


def _content(path: Path) -> Any:
    text = read_text(path)
    if (syntax := "json" if path.suffix == ".json" else syntax_of(text)) != "toml":
        return read_json(path) if syntax == "json" else _yaml(text, path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct it.") from None


def _linked(source: Source, written: Mapping[str, str], depth: int) -> list[Source]:
    found = []
    for option, own_kind in _LINKS.items():
        value, kind = source.values.get(option), own_kind or source.kind
        name = value[0] if isinstance(value, list) and value else value
        inline = {
            key.partition(".")[2]: item for key, item in source.values.items() if key.startswith("deepspeed.")
        }
        if option == "deepspeed" and inline:
            found.append(Source(kind, source.path, source.origin, inline))
        elif not isinstance(name, str) or not name or (source.kind, option) == ("megatron", "deepspeed"):
            continue
        elif name in written:
            values = _values(_yaml(written[name].expandtabs(), source.path), source.path)
            found.append(
                Source(kind, source.path, f"{source.path}'s {PurePosixPath(shown(name)).name}", values)
            )
        elif depth < 2 and (path := find_file(name, source.path)):
            found.append(read_config(path, kind, depth + 1))
        else:
            found.append(Source(kind, source.path, shown(name), {}, is_missing=True))
    return found


def read_config(path: Path, kind: str = "", depth: int = 0) -> Source:
    values = _values(_content(path), path)
    told = _kind_of(values) or ("vllm" if {"model", "tensor_parallel_size"} <= values.keys() else "")
    if (told, kind) == ("transformers", "") and path.suffix != ".json":  # its own scripts take only JSON
        told = "trl"
    if not (kind := told if not kind or (kind == "transformers" and told in TRAINERS) else kind):
        raise InputError(
            f"{path} has none of the keys of a config that --like reads: torchtitan's, DeepSpeed's, "
            "Accelerate's, TRL's, Axolotl's, LLaMA-Factory's, vLLM's or a model's config.json."
        )
    source = Source(kind, path, str(path), values)
    return replace(source, linked=_linked(source, {}, depth))


def _program(words: Sequence[str]) -> tuple[str, int, int]:
    """The framework that it tells, and where its words start and end."""
    names = [PurePosixPath(word).name for word in words]
    for kind, pattern in _PROGRAMS.items():
        for start in range(len(words)):
            for end in (start + 2, start + 1):
                if end <= len(words) and re.fullmatch(pattern, " ".join(names[start:end])):
                    return kind, start, end
    return "", 0, 0


def read_command(command: Command, written: Mapping[str, str]) -> Source | None:
    """None unless it starts a training job or a server."""
    words = command.words
    kind, start, end = _program(words)
    launcher, own = words[:start], words[end:]
    if words[0] in ("pkill", "pgrep", "grep") or words[0].startswith("-"):
        return None
    if kind in TRAINERS:  # LLaMA-Factory's KEY=VALUE
        own = [f"--{word}" if re.match(r"[a-z_]+=", word) else word for word in own]
    elif kind == "verl":  # Hydra's overrides
        own = [f"--{word.lstrip('+')}" if re.match(r"\+*[a-z][\w.]*=", word) else word for word in own]
    first = own[0] if end and own and not own[0].startswith("-") else ""
    if first and (kind in ENGINES or first.endswith((".yaml", ".yml", ".json"))):
        own = ["--model" if kind in ENGINES else "--config", *own]
    values, strays = flags_in(own)
    if "launch" in launcher:  # Accelerate's own flags
        values = flags_in(launcher[launcher.index("launch") :])[0] | values
    if kind == "torchtitan" and command.variable("CONFIG_FILE"):
        values.setdefault("job.config_file", command.variable("CONFIG_FILE"))
    is_launched = {"accelerate", "deepspeed"} & {*launcher} or "deepspeed" in values
    if not (kind := kind or _kind_of(values) or ("transformers" if is_launched else "")):
        return None
    kind = "transformers" if kind in ("accelerate", "deepspeed") else kind
    origin, program = f"{command.path}, line {command.line}", " ".join(words[start:end])
    source = Source(kind, command.path, origin, values, command, launcher, program, strays)
    return replace(source, linked=_linked(source, written, 0))


def layers_of(sources: Sequence[Source], *kinds: str) -> list[Source]:
    """Configs, and then the flags that overrule them. One that the user gives replaces a linked one."""
    found: list[Source] = []
    for group in {TRAINERS if kind in TRAINERS else (kind,): None for kind in kinds}:
        given = [source for source in sources if source.kind in group and not source.command]
        linked = [one for source in sources for one in source.with_linked() if one.kind in group]
        found += given or [source for source in linked if not source.command]
    return found + [source for source in sources if source.kind in kinds and source.command]


def options_of(job: Job, layers: Sequence[Source]) -> Options:
    options = Options(job)
    for source in layers:
        options.add(source.values, source.origin)
    options.asked |= {*_LINKS}
    return options
