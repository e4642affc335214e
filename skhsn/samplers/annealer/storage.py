"""Cloning and pickling settings that may hold a live connection to a QPU."""

import copy
from typing import Any, Self

from skhsn.samplers.annealer.account import Address, is_remote
from skhsn.samplers.annealer.settings import MAX_ERROR
from skhsn.samplers.base import Sampler


def innermost(annealer: Any) -> Any:
    """The sampler beneath any composites."""
    while (child := getattr(annealer, "child", None)) is not None:
        annealer = child
    return annealer


class HoldsAnnealer(Sampler):
    """A sampler with an `annealer` setting, which may own threads and an API token.

    Copies share that object. A pickle holds only its `Address`, as text.
    """

    annealer: Any
    max_error: float | None = MAX_ERROR  # for pickles that lack it

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self.annealer)] = self.annealer
        return type(self)(**copy.deepcopy(self.get_params(deep=False), memo))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        remote = innermost(self.annealer)
        if is_remote(remote):
            state["annealer"] = str(Address.of(remote))
        return state
