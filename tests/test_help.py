"""What `help` and `inspect` show of the public names."""

import inspect
from importlib import import_module

import pytest

MODULES = ["", ".datasets", ".inspection", ".layers", ".metrics", ".plotting", ".samplers"]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (import_module(f"skhsn{suffix}") for suffix in MODULES)
    for name in module.__all__
    if callable(getattr(module, name))
}
# Only the expansions of ArrayLike and Seed hold these.
EXPANDED = ("_SupportsArray", "_NestedSequence", "mtrand.RandomState")


def signatures(public):
    for name, member in [("", public), *inspect.getmembers(public, inspect.isroutine)]:
        is_shown = name == "__init__" or not name.startswith("_")
        is_ours = (getattr(member, "__module__", None) or "").startswith("skhsn")
        is_error = inspect.isclass(member) and issubclass(member, Exception)  # it has no signature
        if is_shown and is_ours and not is_error:
            yield f"{name}{inspect.signature(member)}"


def test_signatures_keep_type_aliases_short():
    """The remedy is ``from __future__ import annotations`` in the module that defines them."""
    buried = [
        f"{name}.{text.partition('(')[0]}"
        for name, public in PUBLIC.items()
        for text in signatures(public)
        if any(word in text for word in EXPANDED)
    ]
    assert buried == []


@pytest.mark.parametrize("name", PUBLIC)
def test_source_can_be_found(name):
    assert PUBLIC[name].__name__ in inspect.getsource(PUBLIC[name])
