"""Find the model inside an estimator, and one layer inside the model."""

from typing import Any

from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from skhsn._checks import check_count
from skhsn.estimators.base import StackEstimator
from skhsn.estimators.conditional import ConditionalHSN
from skhsn.inspection.names import unit_names
from skhsn.layers import Layer
from skhsn.metrics import final_step


def fitted_model(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The fitted model inside any wrappers, and the rows as they reach it."""
    model, X = final_step(estimator, X)
    return check_model(model), X


def check_model(model: Any) -> Any:
    if not isinstance(model, StackEstimator):
        raise TypeError(f"Expected a skhsn model such as QBMh, got {type(model).__name__}.")
    check_is_fitted(model)
    return model


def targets(model: StackEstimator, y: Any) -> tuple[Any, ...]:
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
