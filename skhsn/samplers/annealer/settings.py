"""The checked settings of an `AnnealerSampler`, as its contexts see them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_ERROR = 0.05


class Settings(NamedTuple):
    annealer: Any
    n_reads: int | None
    n_sweeps: int | None
    polish: bool
    chain_strength: float | None
    max_error: float | None
    jobs_per_step: int | None
    annealer_params: Mapping[str, Any] | None
    timeout: float
    max_qpu_seconds: float | None
