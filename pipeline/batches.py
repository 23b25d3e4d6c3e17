"""Answers for many points at a time, where one table costs little more than one of its rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from rackcast.models.errors import InputError

Item = TypeVar("Item")
Other = TypeVar("Other")
Result = dict[str, Any]
Outcome = Result | InputError


def attempted(function: Callable[[Item], Other], item: Item) -> Other | InputError:
    try:
        return function(item)
    except InputError as error:
        return error


@dataclass(frozen=True)
class Batched(Generic[Item]):
    """A function of one item, which can also answer `size` of them together. Each may be refused alone."""

    together: Callable[[list[Item]], list[Outcome]]
    size: int = 1

    @staticmethod
    def of(answer: Callable[[Other], Result]) -> "Batched[Other]":
        if isinstance(answer, Batched):
            return answer
        return Batched(lambda items: [attempted(answer, item) for item in items])

    def __call__(self, item: Item) -> Result:
        (outcome,) = self.together([item])
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    def each(self, items: Iterable[Item]) -> Iterator[Result]:
        """The results in order, with a refusal's reason as `error`."""
        remaining = iter(items)
        while batch := list(islice(remaining, self.size)):
            for outcome in self.together(batch):
                yield {"error": str(outcome)} if isinstance(outcome, InputError) else outcome

    def after(self, build: Callable[[Other], Item]) -> "Batched[Other]":
        """The same answer, for what `build` makes of each item."""

        def together(items: list[Other]) -> list[Outcome]:
            built = [attempted(build, item) for item in items]
            outcomes = iter(self.together([one for one in built if not isinstance(one, InputError)]))
            return [one if isinstance(one, InputError) else next(outcomes) for one in built]

        return Batched(together, self.size)

    def then(self, finish: Callable[[Item, Result], Result]) -> "Batched[Item]":
        """What `finish` makes of each item and its result."""

        def together(items: list[Item]) -> list[Outcome]:
            pairs = zip(items, self.together(items), strict=True)
            return [one if isinstance(one, InputError) else finish(item, one) for item, one in pairs]

        return Batched(together, self.size)
