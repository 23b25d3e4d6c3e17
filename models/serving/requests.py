"""A table of requests, recorded or generated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# The pieces of a request's text, each a key and the token at which it ends. Equal keys are equal texts.
Segments = tuple[tuple[int, int], ...]
COLUMNS = ("arrival_s", "tenant", "input_tokens", "output_tokens", "segments", "pause_s", "adapter")


def as_column(values: Sequence[Segments]) -> NDArray[np.object_]:
    return np.fromiter(values, object, len(values))


@dataclass(frozen=True)
class Requests:
    """One array per column, in order of arrival. `tenant` indexes `tenants`."""

    arrival_s: NDArray[np.float64]
    tenant: NDArray[np.int64]
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    tenants: tuple[str, ...]
    segments: NDArray[np.object_] | None = None  # where it is known what prompts share
    # A chat's later turn is sent so long after the answer in the row before. Its `arrival_s` is the chat's.
    pause_s: NDArray[np.float64] | None = None
    adapter: NDArray[np.int64] | None = None
    hit_rate: float = 0.0  # of every prompt, where there are no segments
    earlier: tuple[tuple[Segments, ...], ...] = ()  # by tenant: what a warm cache has seen

    def __len__(self) -> int:
        return len(self.arrival_s)

    @property
    def span_s(self) -> float:
        return float(self.arrival_s[-1] - self.arrival_s[0]) if len(self) else 0.0

    @property
    def _columns(self) -> dict[str, Any]:
        return {name: column for name in COLUMNS if (column := getattr(self, name)) is not None}

    def take(self, rows: NDArray[np.int64] | NDArray[np.bool_] | slice) -> Self:
        return replace(self, **{name: column[rows] for name, column in self._columns.items()})

    def of_tenant(self, tenant: int) -> Self:
        """As if it were the only one."""
        own, at = self.take(self.tenant == tenant), slice(tenant, tenant + 1)
        return replace(own, tenant=own.tenant * 0, tenants=self.tenants[at], earlier=self.earlier[at])

    def in_order(self) -> Self:
        return self.take(np.argsort(self.arrival_s, kind="stable"))

    @classmethod
    def merged(cls, parts: Sequence[Self], tenants: tuple[str, ...]) -> Self:
        """From one table for each tenant."""
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(one, name) for one in parts]) for name in parts[0]._columns
        }
        columns["tenant"] = np.repeat(np.arange(len(parts)), [len(one) for one in parts])
        earlier = tuple(seen for one in parts for seen in one.earlier)
        return replace(parts[0], tenants=tenants, earlier=earlier, **columns).in_order()
