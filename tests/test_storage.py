"""Stored models open in every later release.

`python -m tests.test_storage` writes fixtures for the current format. Never rewrite older ones.
"""

import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import skhsn
from skhsn._storage import FORMAT_VERSION
from skhsn.estimators.base import Inside
from skhsn.layers import Boltzmann, Gaussian

FIXTURES = Path(__file__).parent / "stored"
TINY = {"max_iter": 30, "hidden_layer_sizes": (3,), "random_state": 0}
MODELS = {
    "BMp": skhsn.BMp(**TINY),
    "QBMp": skhsn.QBMp(sampler="ctqmc", **TINY),
    "QBMh": skhsn.QBMh(latent_qubits=(2,), sampler="aux", **TINY),
    "QVAEh": skhsn.QVAEh(latent_qubits=(2,), sampler="neal", **TINY),
    "VAE": skhsn.VAE(**TINY),
    "DVAE": skhsn.DVAE(gradient="reparam", **TINY),
    "QVAE": skhsn.QVAE(sampler="exact", **TINY),
    "QBM": skhsn.QBM(10, max_iter=30, random_state=0),
    "HSN": skhsn.HSN([Gaussian(1), Boltzmann(None, "shared", np.eye(4, k=1))], **TINY),
    "ConditionalHSN": skhsn.ConditionalHSN(**TINY),
    "Classifier": skhsn.MahalanobisKernelClassifier(embedding=skhsn.BMp(**TINY), kernel="joint"),
}
X = np.random.default_rng(0).normal(size=(30, 4)).cumsum(axis=1)
Y = (X[:, 0] > 0).astype(int)


FRAME = pd.DataFrame(
    {
        "answer": np.where(Y, "yes", "no"),
        "region": pd.Categorical(np.resize(["north", "south", None, "west"], 30)),
        "visits": np.round(X[:, 1] ** 2).astype(int),
        "dose": np.maximum(X[:, 2], 0),
        "skewed": np.exp(X[:, 3]),
    }
)
MIXED = {
    "trees": skhsn.QBMp(n_bins=3, **TINY),
    "mixed": skhsn.QVAEh(covariates=["region"], label_weight=1, **TINY),
    "wide_z0": skhsn.QVAEh(7, **TINY),
    "mixed_inputs": skhsn.ConditionalHSN(**TINY),
}
NAMES = {1: list(MODELS), 2: [*MODELS, *MIXED]}
FIXTURES_BY_FORMAT = [(version, name) for version, names in NAMES.items() for name in names]


def fit(name):
    return (MODELS[name].fit(X, Y), X) if name in MODELS else (MIXED[name].fit(FRAME, Y), FRAME)


def scores(model, X, y):
    if isinstance(model, skhsn.MahalanobisKernelClassifier):
        return model.predict_proba(X)
    if isinstance(model, skhsn.ConditionalHSN):
        return model.log_likelihood(X, y)
    return np.column_stack([model.log_likelihood(X), model.score_samples(X), model.transform(X)])


class Raw:
    """Takes a stored object's state as it is, with no migration."""


class RawStates(pickle.Unpickler):
    def find_class(self, module, name):
        if name == "_blank":
            return lambda _: Raw()
        return Raw if module.startswith("skhsn") else super().find_class(module, name)


def forward(weights, name, inputs):
    """A tanh network with one hidden layer, or none, and a linear skip."""
    if f"{name}.weights0" in weights:
        hidden = np.tanh(inputs @ weights[f"{name}.weights0"] + weights[f"{name}.bias0"])
        inputs = np.hstack([inputs, hidden])
    return inputs @ weights[f"{name}.weights"] + weights[f"{name}.bias"]


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        public = {"skhsn", "skhsn.layers", "skhsn.samplers", "builtins"}
        assert module in public or module.startswith("numpy"), (module, name)
        return super().find_class(module, name)


@pytest.mark.parametrize("name", NAMES[FORMAT_VERSION])
def test_a_pickle_holds_public_names_and_opens_read_only(name, tmp_path):
    model, table = fit(name)
    expected = scores(model, table, Y)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    for copy in (PublicOnly(io.BytesIO(pickle.dumps(model))).load(), mapped):
        np.testing.assert_array_equal(scores(copy, table, Y), expected)


def load(version, name, unpickler=PublicOnly):
    stored = (FIXTURES / f"format{version}" / f"{name}.pickle").read_bytes()
    model, table, y, recorded = unpickler(io.BytesIO(stored)).load()
    return model, FRAME if table is None else table, y, recorded


@pytest.mark.parametrize(("version", "name"), FIXTURES_BY_FORMAT)
def test_stored_fixtures_keep_their_weights_and_decoders_exactly(version, name):
    model, raw = load(version, name)[0], load(version, name, RawStates)[0]
    if name == "Classifier":
        model, raw = model.embedding_, raw.embedding_
    np.testing.assert_equal(model.weights_, raw.weights_)
    for k, decoder in enumerate(Inside(model).stack.decoders):
        inputs = np.random.default_rng(k).normal(size=(5, decoder.n_inputs))
        expected = forward(raw.weights_, f"decoder{k}", inputs)
        np.testing.assert_allclose(decoder.forward(inputs)[0], expected, atol=1e-12)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "Classifier"])
def test_format_1_keeps_its_coding_exactly(name):
    (model, table, y, _), raw = load(1, name), load(1, name, RawStates)[0]
    coded, outputs = Inside(model).code(table, y).rows, table
    if name == "ConditionalHSN":
        np.testing.assert_array_equal(coded.inputs, (table - raw.input_mean_) / raw.input_scale_)
        outputs = y[:, None]
    if hasattr(raw, "thresholds_"):
        np.testing.assert_array_equal(model.thresholds_, raw.thresholds_)
        np.testing.assert_array_equal(model.levels_, raw.levels_)
        expected = np.where(outputs > raw.thresholds_, 1, -1)
    else:
        np.testing.assert_array_equal([model.mean_, model.scale_], [raw.mean_, raw.scale_])
        expected = (outputs - raw.mean_) / raw.scale_
    np.testing.assert_array_equal(coded.values[:, : outputs.shape[1]], expected)


@pytest.mark.parametrize(("version", "name"), FIXTURES_BY_FORMAT)
def test_stored_fixtures_give_their_recorded_scores(version, name):
    """Within Monte Carlo error, so that a better estimator does not count as broken storage."""
    model, table, y, recorded = load(version, name)
    error = scores(model, table, y) - recorded
    assert np.abs(error).max() < 0.2
    assert np.abs(error.mean(axis=0)).max() < 0.03


@pytest.mark.parametrize("name", ["QBMh", "QVAEh", "QBM", "ConditionalHSN"])
def test_a_format_1_model_samples_trains_on_and_stores_again(name):
    model, table, y, _ = load(1, name)
    model = pickle.loads(pickle.dumps(model.partial_fit(table, y)))
    assert model.n_iter_ == 31
    assert len(model.sample(table if name == "ConditionalHSN" else 30)) == 30


@pytest.mark.parametrize("cls", [skhsn.QBMp, skhsn.QVAEh])
def test_a_stored_model_does_not_grow_with_its_rows(cls):
    table = np.random.default_rng(0).lognormal(size=(20_000, 3))
    table[:, 0] = np.round(1e6 * table[:, 0])
    small, large = (
        len(pickle.dumps(cls(**TINY | {"max_iter": 1}).fit(table[:n]))) for n in (2000, 20_000)
    )
    assert large < 1.2 * small


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr("skhsn._storage.FORMAT_VERSION", FORMAT_VERSION + 1)
        stored = pickle.dumps(skhsn.BMp())
    with pytest.raises(ValueError, match="Upgrade skhsn"):
        pickle.loads(stored)


if __name__ == "__main__":
    folder = FIXTURES / f"format{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    for name in NAMES[FORMAT_VERSION]:
        model, table = fit(name)
        record = (model, None if table is FRAME else table, Y, scores(model, table, Y))
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(record))
