"""Stored models open in every later release.

`python -m tests.test_storage` writes fixtures for the current format. Never rewrite older ones.
"""

import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest

import skhsn
from skhsn._storage import FORMAT_VERSION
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


def scores(model, X, y):
    if isinstance(model, skhsn.MahalanobisKernelClassifier):
        return model.predict_proba(X)
    if isinstance(model, skhsn.ConditionalHSN):
        return model.log_likelihood(X, y)
    return np.column_stack([model.log_likelihood(X), model.score_samples(X), model.transform(X)])


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        public = {"skhsn", "skhsn.layers", "skhsn.samplers", "builtins"}
        assert module in public or module.startswith("numpy"), (module, name)
        return super().find_class(module, name)


@pytest.mark.parametrize("name", MODELS)
def test_a_pickle_holds_public_names_and_opens_read_only(name, tmp_path):
    model = MODELS[name].fit(X, Y)
    expected = scores(model, X, Y)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    for copy in (PublicOnly(io.BytesIO(pickle.dumps(model))).load(), mapped):
        np.testing.assert_array_equal(scores(copy, X, Y), expected)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", MODELS)
def test_stored_fixtures_give_their_recorded_scores(name, version):
    stored = (FIXTURES / f"format{version}" / f"{name}.pickle").read_bytes()
    model, X, y, recorded = PublicOnly(io.BytesIO(stored)).load()
    # Another processor may round a float32 differently, and so take another Monte Carlo path.
    np.testing.assert_allclose(scores(model, X, y), recorded, atol=0.02 if name == "QBM" else 1e-6)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr("skhsn._storage.FORMAT_VERSION", FORMAT_VERSION + 1)
        stored = pickle.dumps(skhsn.BMp())
    with pytest.raises(ValueError, match="Upgrade skhsn"):
        pickle.loads(stored)


if __name__ == "__main__":
    folder = FIXTURES / f"format{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    for name, model in MODELS.items():
        record = (model.fit(X, Y), X, Y, scores(model, X, Y))
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(record))
