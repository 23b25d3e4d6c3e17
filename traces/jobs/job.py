"""What has been learnt of a job, and what its files leave open."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rackcast.models.errors import respelt
from rackcast.traces.formats.hf_config import read_model

Settings = dict[str, Any]  # by config key, as overrides are


@dataclass
class Job:
    given: Mapping[str, Any]  # the keys that are settled already, which readers need not ask for
    models: Mapping[str, Mapping[str, Any]]  # the choices of the `model` group
    settings: Settings = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)
    assumed_keys: list[str] = field(default_factory=list)  # those of `settings` that no file gives
    unmodelled: list[str] = field(default_factory=list)
    questions: dict[str, str] = field(default_factory=dict)  # why each is asked, by what would answer it
    measured: Settings = field(default_factory=dict)
    logged_keys: list[str] = field(default_factory=list)
    static_memory_share: float | None = None  # SGLang's, which leaves activations out

    def set(self, group: str, **values: Any) -> None:
        self.settings |= {f"{group}.{key}": value for key, value in values.items() if value is not None}

    @property
    def stated(self) -> Settings:
        """The settings that the files give."""
        return {key: value for key, value in self.settings.items() if key not in self.assumed_keys}

    def value(self, key: str, default: Any = None) -> Any:
        return self.given.get(key, self.settings.get(key, default))

    def assume(self, key: str, value: Any, reason: str) -> None:
        self.settings[key] = value
        self.assumed_keys.append(key)
        if key not in self.given:
            self.assumed.append(f"{key}={value}: {reason}.")

    def ask(self, key: str | None, cause: str) -> Any:
        """The user's value for the key. Without one, the reading goes on, and is refused when it ends."""
        if key is None:
            self.questions[cause] = f"{cause}. Write its value in a copy of the file."
        elif key not in self.given and not (key.startswith("model.") and "model" in self.given):
            self.questions.setdefault(key, f"{cause}. Give {key}=VALUE.")
        self.assumed_keys += [key] if key else []
        return self.given.get(key or "")

    @property
    def shape(self) -> Mapping[str, Any]:
        """The keys of the model that will be priced, as far as they are known."""
        settings = self.given if "model" in self.given else {**self.settings, **self.given}
        own = {
            key.removeprefix("model."): value for key, value in settings.items() if key.startswith("model.")
        }
        if own.get("path"):
            return read_model(Path(own["path"])).model_dump() | own
        return {**self.models.get(respelt(str(settings.get("model")), self.models), {}), **own}
