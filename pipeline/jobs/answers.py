"""A command's answer about a user's own job, with what was read and what was written."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.limits import refusals
from rackcast.pipeline.config.catalogue import open_catalogue
from rackcast.pipeline.config.overrides import absolute_path, parse_overrides
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.jobs import Files
from rackcast.pipeline.jobs.changes import changes, fits, priced
from rackcast.pipeline.jobs.display import by_group
from rackcast.pipeline.jobs.launch import check_launch, write_launch
from rackcast.pipeline.jobs.start import Start, assumed_defaults, group_of, is_plan
from rackcast.pipeline.sweeps import Result, each_setting
from rackcast.traces.jobs.job import Job, Settings

_RL_LAYOUT = ("placement", "generation_gpus", "engine_tp", "offloads_trainer")
_RL_SCORES = {"time": "step_time_s", "energy": "energy_j", "cost": "cost_usd_per_billion_tokens"}
_OF_THE_JOB = ("plan", "workload", "model", "software", "faults")  # the other groups describe its cluster


class Question:
    def __init__(
        self,
        answer: Callable[[Scenario], Result],
        config_dir: Path | str | None,
        like: Files,
        launch: Path | str | None,
        searches: bool,
    ) -> None:
        self._answer, self._searches, self._catalogue = answer, searches, open_catalogue(config_dir)
        self._start, self._config_dir = Start(like, self._catalogue), config_dir
        self._folder = None if launch is None else Path(absolute_path(launch))

    def each_point(
        self, overrides: Iterable[str | Mapping[str, Any]], single: str | None
    ) -> Result | list[Result]:
        single = single or ("--launch" if self._folder else None)
        return each_setting(self._at, overrides, self._catalogue, single, self.settings)

    def settings(self, given: Mapping[str, Any], job: Job | None = None) -> Settings:
        """A search is free to change all of the files' plan."""
        free = {"plan": "auto"} if self._searches else {}
        return self._start.settings(job or self._start.job(given), free | dict(given))

    @contextmanager
    def _explained(self, job: Job, given: Settings) -> Iterator[None]:
        """A refusal may be about keys that the user never typed."""
        try:
            yield
        except InputError as error:
            if not (kept := self._start.kept(job, given)):
                raise
            read = "".join(f"\n  {line}" for line in (*by_group(kept), *job.assumed))
            raise InputError(f"{error}\nFrom {', '.join(self._start.files.kinds)}:{read}") from None

    def _at(self, given: Settings) -> Result:
        job = self._start.job(given)
        with self._explained(job, given):
            scenario = build_scenario(settings := self.settings(given, job), self._catalogue)
        if self._folder:
            check_launch(self._folder, scenario)
        with self._explained(job, given):
            result = self._answer(scenario)
        chosen = self._chosen(settings, result)
        if self._start.files.kinds:
            result["like"] = self._reading(job, given, scenario, result)
            if self._searches and any(map(is_plan, job.settings)):
                result["like"] |= self._comparison(job, given, chosen, result)
            if result.get("overrides"):
                result["overrides"] = f"plan=auto {result['overrides']}"
        if self._folder and chosen:
            result["launch_files"] = self._launched(self._folder, chosen, result)
        elif self._folder:
            result["warnings"] = [
                *result.get("warnings", ()),
                "--launch wrote nothing, as no plan was found.",
            ]
        return result

    def _launched(self, folder: Path, chosen: Settings, result: Result) -> Result:
        """If the framework's configs can't give a search's winner, the first plan that they can."""
        try:
            return write_launch(folder, chosen, self._catalogue)
        except InputError as refusal:
            for place, other in enumerate(result.get("best", [])[1:], start=2):
                plan = {f"plan.{key}": value for key, value in other["plan"].items()}
                if layout := other.get("rl"):
                    plan |= {f"workload.rl.{key}": layout[key] for key in _RL_LAYOUT}
                    plan |= (
                        {"workload.rl.generation_gpus": None} if layout["placement"] == "colocated" else {}
                    )
                with suppress(InputError):
                    written = write_launch(folder, chosen | plan, self._catalogue)
                    result["warnings"] = [
                        *result["warnings"],
                        f"{refusal} The files start plan {place} instead.",
                    ]
                    return written
            raise

    def _chosen(self, settings: Settings, result: Result) -> Settings | None:
        """The settings of the one plan that the answer is about, if there is one."""
        if not self._searches:
            return settings
        if not result.get("overrides"):
            return None
        fixed = {
            key: value for key, value in settings.items() if not isinstance(value, list) or not is_plan(key)
        }
        return fixed | parse_overrides(shlex.split(result["overrides"]))

    def _reading(self, job: Job, given: Settings, scenario: Scenario, result: Result) -> Result:
        kept, read = self._start.kept(job, given), job.stated
        reading = {
            "files": [{"file": path, "kind": kind} for path, kind in self._start.files.kinds.items()],
            "read": {key: value for key, value in read.items() if key in kept},
            "overridden": {key: value for key, value in read.items() if given.get(key, value) != value},
            "assumed": job.assumed + assumed_defaults(kept | given, scenario),
            "unmodelled": job.unmodelled,
        }
        return reading | ({"measured": self._measured(job, given, result)} if job.measured else {})

    def _measured(self, job: Job, given: Settings, result: Result) -> Result:
        """Beside the prediction for the job as it ran, whatever the overrides ask about."""
        needed = {"model", "model.path"} if not {"model", "model.layers"} & {*job.logged_keys} else set()
        cluster = {
            key: value
            for key, value in given.items()
            if key in needed or (group_of(key) not in _OF_THE_JOB and key not in job.logged_keys)
        }
        own = priced(self._start.own_scenario(job, cluster))
        is_answered = cluster == given and "step_time_s" in result
        time_s, measured_s = (
            result["step_time_s"] if is_answered else own.step_time_s,
            job.measured["step_time_s"],
        )
        return job.measured | {
            "hardware": own.searched.hardware.name,
            "predicted_step_time_s": time_s,
            "predicted_peak_memory_gib": own.peak_memory_gib,
            "predicted_status": "ok" if fits(own) else "oom",
            "error_percent": 100 * (time_s / measured_s - 1) if measured_s else None,
        }

    def _comparison(self, job: Job, given: Settings, chosen: Settings | None, result: Result) -> Result:
        if chosen is None:
            return {}
        best = build_scenario(chosen, self._catalogue)
        try:
            if best.workload.kind == "serving":
                return self._fleet_comparison(job, given, result)
            if best.is_whole_rl_step:
                return self._rl_comparison(job, given, result["best"][0])
            own, winner = priced(self._start.own_scenario(job, given)), priced(best)
            if is_other_framework := "software" in given and bool(refusals(own.searched)):
                unmoved = {key: value for key, value in given.items() if group_of(key) != "software"}
                own = priced(self._start.own_scenario(job, unmoved))
        except InputError as error:
            result["warnings"] = [*result["warnings"], f"Your own plan can't be compared. {error}"]
            return {}
        figures = {key: getattr(own, key) for key in ("plan", "step_time_s", "peak_memory_gib")}
        is_same_cluster = (own.searched.topology, own.searched.hardware) == (best.topology, best.hardware)
        return {
            "yours": figures
            | {"fits": fits(own), "gpus": own.searched.topology.gpus, "software": own.searched.software.name},
            "changes": changes(own, winner) if is_same_cluster and not is_other_framework else None,
            "gain": 1 - winner.score / own.score,
        }

    def _rl_comparison(self, job: Job, given: Settings, best: Result) -> Result:
        from rackcast.pipeline.rl.results import estimate_rl  # slow to import

        own = estimate_rl(scenario := self._start.own_scenario(job, given), self._config_dir)
        yours = {key: own[key] for key in ("plan", "step_time_s", "peak_memory_gib", "fits")}
        yours |= {"gpus": scenario.topology.gpus, "software": scenario.software.name}
        key = _RL_SCORES[scenario.search.objective]
        return {"yours": yours, "changes": None, "gain": 1 - best[key] / own[key]}

    def _fleet_comparison(self, job: Job, given: Settings, result: Result) -> Result:
        """The files' replica, in as many copies as the traffic needs."""
        others = {key: value for key, value in given.items() if not is_plan(key)}
        settings = {
            key: value for key, value in self._start.settings(job, others).items() if "replicas" not in key
        }
        if "plan.prefill.tp" not in settings:
            settings["plan.prefill.replicas"] = 0
        own = self._answer(build_scenario(settings, self._catalogue))
        yours = {key: own[key] for key in ("feasible", "gpus", "plan", "cost_usd_per_hour", "limited_by")}
        if not own["feasible"]:
            return {"yours": yours, "changes": None, "gain": None}
        before, after = own["plan"], result["plan"]
        keys = {
            key: {"from": before.get(key, "auto"), "to": after.get(key, "auto")}
            for key in before | after
            if before.get(key) != after.get(key)
        }
        gain = 1 - result["gpus"] / own["gpus"]
        steps = [{"keys": keys, "gpus": result["gpus"], "gain": gain}] if gain > 0 else []
        return {"yours": yours, "changes": steps, "gain": gain}
