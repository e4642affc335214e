"""What a pickle of any skhsn object holds: a format version, public names and plain data."""

from collections.abc import Callable
from typing import Any, TypeVar

from sklearn.base import BaseEstimator

FORMAT_VERSION = 1
_FORMAT_KEY = "_skhsn_format"

Named = TypeVar("Named", bound=type)


def public(module: str) -> Callable[[Named], Named]:
    """Pickle a class under its documented import path, so that its file is free to move."""

    def rename(cls: Named) -> Named:
        cls.__module__ = module
        return cls

    return rename


class Stored(BaseEstimator):
    """An estimator whose pickle is stamped with the storage format."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _FORMAT_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop(_FORMAT_KEY)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, but this release of "
                f"skhsn reads formats up to {FORMAT_VERSION}. Upgrade skhsn to open it."
            )
        super().__setstate__(state)
