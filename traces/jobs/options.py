"""A framework's flags or config keys, which are checked and noted as they are read."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rackcast.models.errors import InputError
from rackcast.traces.jobs.job import Job
from rackcast.traces.shell.unknown import cause_of, is_mark, shown

T = TypeVar("T")
Values = dict[str, Any]  # by name, in lower case with underscores, and with dots between sections
MAX_SECTION_DEPTH = 4
SHORTEST_ABBREVIATION = 8
MAX_OPTIONS = 20_000
_FLAG = re.compile(r"--?([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_OFF = ("false", "0", "no", "off", "none", "null", "")
# Names that say where files go, what is logged or how the model learns: none changes a step's time.
_HARMLESS = (
    r"(^|[._])(logs?|logging|wandb|tensorboard|mlflow|swanlab|comet|report|metrics|save|saves|load|resume|ckpt|"
    r"evals?|val|validation|test|dirs?|path|folder|file|name|seed|lr|learning|warmup|decay|beta\d?|betas|eps|"
    r"epsilon|clip|clipping|epochs?|init|tokenizer|datasets?|split|template|port|host|addr|ip|rdzv|timeout|"
    r"hub|trust|revision|verbose|print|exit|id|workers|api_key)($|[._])"
    r"|^(n?nodes|nproc_per_node|node_rank|local_rank|m|u)$"
)


def _named(name: object) -> str:
    return str(name).lower().replace("-", "_")


def flattened(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A section is also listed itself, as true."""
    for key, value in content.items():
        name = prefix + _named(key)
        if isinstance(value, dict):
            yield name, bool(value)
            if name.count(".") < MAX_SECTION_DEPTH:
                yield from flattened(value, f"{name}.")
        elif isinstance(value, list):
            yield name, [item for item in value if not isinstance(item, dict | list)]
            for item in value if name.endswith(".connectors") else ():  # of vLLM's MultiConnector
                yield from flattened(item, f"{name}.") if isinstance(item, dict) else ()
        elif value is not None:
            yield name, value


def flags_in(words: Sequence[str]) -> tuple[Values, list[str]]:
    """Each flag's value, or true for a bare one; and the unknown words that may hide further flags."""
    listed: list[tuple[str, list[str]]] = [("", [""])]
    strays = []
    for word in words:
        if found := _FLAG.fullmatch(word):
            listed.append((found[1], [] if found[2] is None else [found[2]]))
        elif is_mark(word) and listed[-1][1]:
            strays.append(word)
        else:
            listed[-1][1].append(word)
    values: Values = {}
    for name, own in listed[1:]:
        if name == "set" and own:  # TensorRT-LLM's KEY=VALUE
            name, _, own[0] = own[0].partition("=")
        value: Any = own if own[1:] else own[0] if own else True
        if isinstance(value, str) and value.startswith("{"):
            with suppress(ValueError):
                value = json.loads(value)
        if negated := re.fullmatch(r"(.+\.)no[-_](.+)", name):
            name, value = negated[1] + negated[2], False
        values |= flattened({name: value})
    return values, strays


@dataclass
class Options:
    """Each getter takes the first of `names` that is set. `key` is the config key that could stand for it."""

    job: Job
    values: Values = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)
    takes_abbreviations: bool = False  # as argparse does, so that --mem-frac is --mem-fraction-static

    def add(self, values: Mapping[str, Any], origin: str) -> None:
        self.values |= values
        self.origins |= dict.fromkeys(values, origin)

    def _find(self, names: str) -> tuple[str, Any]:
        if self.takes_abbreviations:
            short = (
                name for name in self.values if len(name) >= SHORTEST_ABBREVIATION and names.startswith(name)
            )
            names = " ".join([names, *short])
        self.asked.update(names.split())
        return next(((name, self.values[name]) for name in names.split() if name in self.values), ("", None))

    def _known(self, names: str, key: str | None) -> tuple[str, Any]:
        name, value = self._find(names)
        value = value[0] if isinstance(value, list) and value else value
        if cause := cause_of(str(value)):
            answer = self.job.ask(key, f"{self.origins[name]}: {name} comes from {cause}")
            return name, answer if isinstance(answer, int | float | str) and answer != "auto" else None
        return name, value

    def wrong(self, names: str, should: str) -> InputError:
        name, value = self._find(names)
        written = "given no value" if value is True else f"{shown(str(value))!r:.80}"
        return InputError(f"{self.origins[name]}: {name} is {written}, and should be {should}.")

    def has(self, names: str) -> bool:
        return bool(self._find(names)[0])

    def raw(self, names: str) -> str:
        """With any marks of what is not known."""
        return next(iter(self.listed(names)), "")

    def listed(self, names: str) -> list[str]:
        value = self._find(names)[1]
        return [] if value is None else list(map(str, value)) if isinstance(value, list) else [str(value)]

    def words(self, names: str, key: str | None = None) -> list[str]:
        """Of a list, or of text with commas or spaces between them."""
        if cause := cause_of(text := " ".join(self.listed(names))):
            self.job.ask(
                key, f"{self.origins[self._find(names)[0]]}: {self._find(names)[0]} comes from {cause}"
            )
            return []
        return re.findall(r"[^\s,]+", text)

    def text(self, names: str, key: str | None = None) -> str:
        value = self._known(names, key)[1]
        return "" if value is None else str(value).lower()

    def flag(self, names: str, default: bool = False) -> bool:
        name, value = self._find(names)
        if cause := cause_of(self.raw(names)):
            self.job.assumed.append(f"{name} is on, and is followed by nothing: the script has {cause}.")
        return default if value is None else self.raw(names).lower() not in _OFF

    def number(self, names: str, key: str | None = None) -> float | None:
        """None if it is not set, or is left to the framework."""
        value = self._known(names, key)[1]
        if value is None or str(value).lower() in ("auto", "none", "null"):
            return None
        text = str(value).strip().replace("_", "")
        if not (
            found := re.fullmatch(
                r"(-?(?:[0-9]{1,18}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?)([kKmM]?)", text
            )
        ):
            raise self.wrong(names, "a number")
        return float(found[1]) * {"": 1, "k": 1e3, "m": 1e6, "K": 2**10, "M": 2**20}[found[2]]

    def count(self, names: str, key: str | None = None) -> int:
        """0 if it is not set. Frameworks write -1 for that too."""
        if (number := self.number(names, key) or 0) % 1 or number < -1:
            raise self.wrong(names, "a whole number")
        return max(int(number), 0)

    def choice(self, names: str, meanings: Mapping[str, T], key: str | None = None) -> T | None:
        """One without a meaning here is left to be listed as not modelled."""
        if (text := self.text(names, key)) and text not in meanings and self.job.given.get(key or "") != text:
            self.asked.discard(self._find(names)[0])
        return meanings.get(text)

    def list_unread(self, harmless: str) -> None:
        """Whatever no getter took, and isn't known to be harmless, may affect speed."""
        for name, value in self.values.items():
            is_section = any(other.startswith(f"{name}.") for other in self.values)
            if name in self.asked or is_section or re.search(f"{_HARMLESS}|{harmless}", name):
                continue
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            if text.lower() not in (*_OFF, "auto", "0.0"):
                # A secret may stand under a name that no list foresees.
                is_plain = value is not True and not re.search("key|secret|password|(^|_)token$", name)
                self.job.unmodelled.append(f"{name}={shown(text):.60}" if is_plain else name)
