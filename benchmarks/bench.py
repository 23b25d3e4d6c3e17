"""What the benchmarks of one run share: its options, its scratch folder and its inputs."""

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.timing import Command, Timed, least, work

TRIAL_SHARE = 100


@dataclass
class Bench:
    folder: Path
    trial: bool = False
    mirror: Path | None = None
    calculon: Path | None = None
    held_out: Path | None = None
    studies_wall_s: float | None = None
    _timed: dict[Command, Timed] = field(default_factory=dict)

    def size(self, full: int) -> int:
        return max(full // TRIAL_SHARE, 1) if self.trial else full

    def least(self, rounds: int, **commands: Command) -> dict[str, Timed]:
        return least(commands, self.folder, 1 if self.trial else rounds)

    def once(self, command: Command) -> Timed:
        """For what takes long. Two benchmarks that ask for the same command share its run."""
        if command not in self._timed:
            self._timed[command] = command.timed(self.folder)
        return self._timed[command]

    def input(self, kind: str, name: str, argument: object) -> Path:
        self.once(work("inputs.py", kind, name, argument))
        return self.folder / name

    def h100_job(self) -> Path:
        return self.input("h100_job", "h100_job", self.mirror or "")
