"""Find the model inside an estimator, and one layer inside the model."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from skhsn._checks import check_count
from skhsn.estimators.base import Network
from skhsn.estimators.conditional import ConditionalHSN
from skhsn.layers import Layer
from skhsn.metrics import final_step


def fitted_model(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The fitted model inside any wrappers, and the rows as they reach it."""
    model, X = final_step(estimator, X)
    return check_model(model), X


def check_model(model: Any) -> Any:
    if not isinstance(model, Network):
        raise TypeError(f"Expected a skhsn model such as QBMh, got {type(model).__name__}.")
    check_is_fitted(model)
    return model


def targets(model: Network, y: Any) -> tuple[Any, ...]:
    """What follows X in a call to the model: y if it is conditional, otherwise nothing."""
    return (y,) if isinstance(model, ConditionalHSN) else ()


def read_layer(model: Any, X: Any, y: Any, layer: int | None, kind: type[Layer]) -> Bunch:
    """One layer's parameters per row, with its position `layer` and its units' `names`."""
    layers = model.architecture_["layers"]
    found = [k for k, candidate in enumerate(layers) if isinstance(candidate, kind)]
    if not found:
        raise ValueError(f"This {type(model).__name__} has no {kind.__name__} layer.")
    index = found[-1]
    if layer is not None:
        index = check_count(layer, "layer", -len(layers), len(layers) - 1) % len(layers)
    if index not in found:
        raise ValueError(f"layer={layer} is not a {kind.__name__} layer; those are at {found}.")
    parameters = model.layer_parameters(X, *targets(model, y))[index]
    return Bunch(**parameters, layer=index, names=unit_names(model, index))


def unit_names(model: Network, index: int) -> np.ndarray:
    """The output layer's columns and then any hidden qubits, or else ``z<layer>_<unit>``."""
    layers, is_conditional = model.architecture_["layers"], isinstance(model, ConditionalHSN)
    size = layers[index].size
    if index < len(layers) - 1:  # a conditional model's z0 is X, which is not among its layers
        return np.array([f"z{index + is_conditional}_{i}" for i in range(size)], object)
    n_columns = len(model.thresholds_ if layers[index].binary else model.mean_)
    names = list(getattr(model, "target_names_" if is_conditional else "feature_names_in_", []))
    names = names or [f"{'y' if is_conditional else 'x'}{i}" for i in range(n_columns)]
    return np.array([*map(str, names), *(f"hidden{i}" for i in range(size - n_columns))], object)
