"""A table of requests, recorded or generated."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Requests:
    """One array per column, in order of arrival. `tenant` indexes `tenants`."""

    arrival_s: NDArray[np.float64]
    tenant: NDArray[np.int64]
    input_tokens: NDArray[np.int64]
    output_tokens: NDArray[np.int64]
    tenants: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.arrival_s)

    @property
    def span_s(self) -> float:
        return float(self.arrival_s[-1] - self.arrival_s[0]) if len(self) else 0.0

    def take(self, rows: NDArray[np.int64] | NDArray[np.bool_] | slice) -> Self:
        return replace(
            self,
            arrival_s=self.arrival_s[rows],
            tenant=self.tenant[rows],
            input_tokens=self.input_tokens[rows],
            output_tokens=self.output_tokens[rows],
        )

    def in_order(self) -> Self:
        return self.take(np.argsort(self.arrival_s, kind="stable"))
