"""Replicas that share GPUs take one iteration each in turn: a round.

While everyone only decodes, each round lasts a fixed time longer than the one before, because contexts
grow by a token. A stretch of such rounds is one event, and is cut short when anything else happens.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from math import sqrt
from typing import TYPE_CHECKING

from rackcast.models.serving.engine.decoding import DraftedBatch
from rackcast.models.serving.engine.events import ITERATION_END, Events
from rackcast.models.serving.engine.log import Log, packed_row
from rackcast.models.serving.engine.pipeline import time_pipeline
from rackcast.models.serving.engine.replica import Replica
from rackcast.models.serving.engine.timing import Line, later_line, time_iteration, time_together

if TYPE_CHECKING:
    from rackcast.models.serving.engine.rounds import Rounds

NO_TIME: Line = (0.0, 0.0)


@dataclass(slots=True, eq=False)
class Lane:
    """GPUs that have the same residents, and so are always busy together."""

    residents: list[Replica] = field(default_factory=list)  # widest first
    stretch: Stretch | None = None  # under way


class Stretch:
    """The rounds on one replica's GPUs, which its narrower neighbours join. It is started over and again."""

    __slots__ = (
        *("_end_action", "_events", "_log", "_log_row", "_members", "_owner", "_serial", "_takes_turns"),
        *("_widest", "first_s", "growth_s", "lanes", "rounds", "start_s"),
    )

    def __init__(self, owner: Rounds, events: Events, log: Log, widest: Replica, lanes: list[Lane]) -> None:
        self._owner, self._events, self._log, self._widest, self.lanes = owner, events, log, widest, lanes
        self._log_row, self._end_action = log.stretch_values.frombytes, self._end
        self._members: list[Replica] = []
        self._takes_turns = False
        self._serial = self.rounds = 0
        self.start_s = self.first_s = self.growth_s = 0.0

    def start(self, chosen: list[Replica] | None = None) -> None:
        """If some neighbours are `chosen`, it is one round of those alone."""
        members: list[Replica] = []
        owner, turns = self._owner, 0
        rounds = 1 if chosen else owner.most_rounds
        for replica in chosen or self._widest.neighbours:
            if replica.team:
                turns += self._form_together(replica.team, members)
                if any(group.chunks or group.awaits_memory for group in replica.team):
                    rounds = 1
            elif replica.load:
                if owner.scheduler.form_batch(replica):
                    members.append(replica)
                    turns += 1
                if replica.chunks or replica.awaits_memory:
                    rounds = 1
        if not turns:
            return
        for replica in members:
            replica.iterating = True
            holds_for = time_iteration(replica) if replica.is_plain else _time(replica)
            if rounds > 1:
                if holds_for < rounds:
                    rounds = holds_for
                if replica.decodes:  # and is not an idle group
                    batch = replica.batch
                    repeats = batch.endings[0][0] - batch.step
                    if type(batch) is DraftedBatch:
                        repeats = batch.iterations_to(repeats)
                    rounds = replica.kv.affordable(batch, repeats if repeats < rounds else rounds, members)
        if turns == 1:
            first_s, growth_s = replica.first_s, replica.growth_s
        else:
            (first_s, growth_s), rounds = _take_turns(members, rounds)
        self._members, self._takes_turns, self.rounds = members, turns > 1, rounds
        self.first_s, self.growth_s = first_s, growth_s
        for lane in self.lanes:
            lane.stretch = self
        self.start_s = now_s = self._events.now_s
        end_s = now_s + first_s if rounds == 1 else self._time_after(rounds)
        self._serial = self._events.at(end_s, ITERATION_END, self._end_action)

    def _form_together(self, team: list[Replica], members: list[Replica]) -> bool:
        """If any group has work then all step, idle ones too."""
        if has_work := sum(map(self._owner.scheduler.form_batch, team)) > 0:
            members += team
        return has_work

    def _time_after(self, rounds: int) -> float:
        return self.start_s + rounds * (self.first_s + 0.5 * self.growth_s * (rounds - 1))

    def _rounds_begun(self) -> int:
        twice_s, linear_s = 2.0 * (self._events.now_s - self.start_s), self.first_s - 0.5 * self.growth_s
        return 1 + int(twice_s / (linear_s + sqrt(linear_s * linear_s + self.growth_s * twice_s)))

    def cut(self) -> None:
        """End it with the round that is under way."""
        if self.rounds > 1 and (rounds := self._rounds_begun()) < self.rounds:
            self.rounds, events, end_s = rounds, self._events, self._time_after(rounds)
            end_s = end_s if end_s > events.now_s else events.now_s
            self._serial = events.at(end_s, ITERATION_END, self._end_action)

    def catch_up(self) -> None:
        """Record the rounds that have ended, and go on from the one that is under way."""
        if self.rounds == 1 or (ended := min(self._rounds_begun(), self.rounds) - 1) < 1:
            return
        self._commit(ended, ended)
        for replica in self._members:
            replica.first_s += ended * replica.growth_s
            replica.stall_first_s += ended * replica.stall_growth_s
            offset_s, offset_growth_s = replica.ends_at
            replica.ends_at = (offset_s + ended * offset_growth_s, offset_growth_s)
        self.start_s = min(self._time_after(ended), self._events.now_s)
        self.first_s += ended * self.growth_s
        self.rounds -= ended

    def _end(self) -> None:
        if self._events.serial != self._serial:  # it was cut, and has ended already
            return
        self._commit(self.rounds, self.rounds - 1)
        for lane in self.lanes:
            lane.stretch = self._owner.woken[lane] = None
        for replica in self._members:
            replica.iterating = False
            while replica.at_boundary:
                replica.at_boundary.pop(0)()

    def _commit(self, rounds: int, begun: int) -> None:
        """Record `rounds` rounds as ended, and take the blocks of the `begun` that followed the first."""
        for replica in self._members:
            batch, start_s, busy_s = replica.batch, self.start_s, replica.first_s
            if rounds > 1:
                busy_s = rounds * (busy_s + 0.5 * replica.growth_s * (rounds - 1))
            if self._takes_turns:
                offset_s, offset_growth_s = replica.ends_at
                end_s = self._time_after(rounds - 1) + offset_s + offset_growth_s * (rounds - 1)
                start_s = start_s + offset_s - replica.first_s
            else:
                end_s = start_s + busy_s
            self._log_row(packed_row(
                replica.index, rounds, replica.tokens, replica.emitted, replica.decodes, batch.context_tokens,
                start_s, end_s, replica.prefill_attention_s, busy_s,
            ))  # fmt: skip
            if not replica.is_plain or replica.stream_bytes or replica.slowdown_s or replica.stall_first_s:
                self._log_extras(replica, rounds)
            replica.iterations += rounds
            if replica.chunks:
                replica.prefill_s += busy_s
            elif begun and (blocks := batch.later_blocks(begun)):
                replica.kv.resize(blocks)
            if finished := self._owner.scheduler.complete(replica, rounds, end_s):
                self._owner.on_finish(replica, finished)

    def _log_extras(self, replica: Replica, rounds: int) -> None:
        stall_s = rounds * replica.stall_first_s + 0.5 * rounds * (rounds - 1) * replica.stall_growth_s
        replica.stall_s += stall_s
        delays = stall_s, rounds * replica.slowdown_s, rounds * replica.stream_bytes
        all_tokens = replica.tokens if replica.is_plain else replica.all_tokens
        self._log.add_extras(*delays, all_tokens, replica.batch.gain, replica.microbatches)


def _time(replica: Replica) -> int:
    if replica.deployment.stages > 1:
        return time_pipeline(replica)
    holds_for = time_iteration(replica)
    return time_together(replica.team) if replica.team and replica is replica.team[-1] else holds_for


def _take_turns(members: list[Replica], rounds: int) -> tuple[Line, int]:
    """The round's length. Groups are nested and come widest first, so a replica's GPUs fall free together."""
    free_at: dict[int, Line] = {}
    for replica in members:
        first_s, growth_s = free_at.get(replica.gpus[0], NO_TIME)
        replica.ends_at = (first_s + replica.first_s, growth_s + replica.growth_s)
        for gpu in replica.gpus:
            free_at[gpu] = replica.ends_at
    longest = NO_TIME
    for line in free_at.values():
        longest, holds_for = later_line(longest, line)
        rounds = min(rounds, holds_for)
    return longest, rounds
