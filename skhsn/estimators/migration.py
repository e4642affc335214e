"""Bring a model that was stored in an earlier format up to the current one, as the same model."""

from typing import Any

import numpy as np

from skhsn.columns import Predictors, Schema, Standardised, Trees
from skhsn.estimators import settings


def upgrade(model: Any) -> None:
    if "schema_" not in vars(model):
        _from_format_1(model)


def _from_format_1(model: Any) -> None:
    """It held tables of numbers, as bits or standardised, and inputs that were standardised."""
    state = vars(model)
    names = state.get("feature_names_in_")
    model.predictors_, model.recorded_values_ = None, {}
    if "input_mean_" in state:
        scaling = state.pop("input_mean_"), state.pop("input_scale_")
        model.predictors_, names = Predictors.of_scale(*scaling, names), state["target_names_"]
    names = None if names is None or not len(names) else names
    if "thresholds_" in state:
        thresholds, levels = state.pop("thresholds_"), state.pop("levels_")
        n_hidden = model.architecture_["layers"][-1].size - len(thresholds)
        bits = Trees.of_cuts(thresholds, levels, np.zeros(len(thresholds), bool))
        model.coding_ = bits.with_hidden(n_hidden)
        model.schema_ = Schema.of_numbers(len(thresholds), names, levels.dtype)
    else:
        mean, scale = state.pop("mean_"), state.pop("scale_")
        model.coding_ = Standardised(len(mean), mean, scale)
        model.schema_ = Schema.of_numbers(len(mean), names)
    model.weights_ = _renamed(model.weights_)
    if "optimizer_state_" in state:
        model.optimizer_state_ = {k: _renamed(v) for k, v in model.optimizer_state_.items()}
    model.structure_, model.n_draws_ = settings.structure(model), 0


def _renamed(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.replace(".shear", ".off_diagonal"): array for name, array in weights.items()}
