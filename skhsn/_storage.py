"""What a pickle of any skhsn object holds: a format version, public names and plain data."""

from typing import Any, TypeVar

from sklearn.base import BaseEstimator

FORMAT_VERSION = 2
_FORMAT_KEY = "_skhsn_format"

Named = TypeVar("Named", bound=type)

_CLASSES: dict[str, type] = {}


def stored(cls: Named) -> Named:
    """Pickle instances under the class's bare name, so that its file is free to move."""

    def reduce(self: Any, protocol: int) -> Any:
        if type(self) is not cls:  # a user's subclass is found by its own module
            return object.__reduce_ex__(self, protocol)
        return _blank, (cls.__name__,), self.__getstate__()

    _CLASSES[cls.__name__] = cls
    cls.__reduce_ex__ = reduce  # type: ignore[method-assign, assignment]
    return cls


def _blank(name: str) -> Any:
    """An instance for pickle to fill. Stored models call it as ``skhsn._blank``."""
    if name not in _CLASSES:
        raise ValueError(f"This release of skhsn has no {name}. Upgrade skhsn to open it.")
    return object.__new__(_CLASSES[name])


_blank.__module__ = "skhsn"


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
