"""Tables as users hold them, and parameters as they mistype them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from skhsn import DVAE, HSN, QBM, VAE, BMp, QBMh, QBMp, QVAEh
from skhsn.datasets import make_prototypes
from skhsn.layers import Boltzmann, Gaussian

X = make_prototypes(60, random_state=0)
REAL = np.random.default_rng(0).normal(size=(60, 4)) + X[:, :1]
NAMES = list("abcdefgh")


def fitted(cls, data, **fit_params):
    return cls(max_iter=4, random_state=0).fit(data, **fit_params)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "bool": lambda x: x.astype(bool),
    "spins": lambda x: 2 * x.astype(int) - 1,
    "one and two": lambda x: x + 1,
    "float32": lambda x: x.astype(np.float32),
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "list": lambda x: x.tolist(),
    "csr": sparse.csr_array,
    "coo": sparse.coo_matrix,
    "frame": lambda x: pd.DataFrame(x, columns=NAMES),
    "Int64": lambda x: pd.DataFrame(x, columns=NAMES).astype("Int64"),
    "boolean": lambda x: pd.DataFrame(x, columns=NAMES).astype("boolean"),
    "category": lambda x: pd.DataFrame(x, columns=NAMES).astype("category"),
    "polars": lambda x: pl.DataFrame(x, schema=NAMES, orient="row"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_model(form):
    table = FORMS[form](X)
    model, clean = fitted(QBMp, table), fitted(QBMp, X)
    np.testing.assert_array_equal(model.transform(table), clean.transform(X))
    np.testing.assert_array_equal(model.score_samples(table), clean.score_samples(X))


@pytest.mark.parametrize("form", ["bool", "spins", "one and two"])
def test_samples_are_in_the_coding_of_the_input(form):
    expected = FORMS[form](fitted(BMp, X).sample(20))
    samples = fitted(BMp, FORMS[form](X)).sample(20)
    np.testing.assert_array_equal(samples, expected, strict=True)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "Float64", "category", "polars"])
def test_nulls_are_missing_values(dtype):
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    if dtype == "polars":
        table = pl.DataFrame(holed, schema=NAMES, orient="row").fill_nan(None).cast(pl.Boolean)
    else:
        table = pd.DataFrame(holed, columns=NAMES).astype(dtype)
    expected = fitted(BMp, holed).impute(holed)
    expected = expected.round() if dtype == "category" else expected  # a label gets its mode
    np.testing.assert_array_equal(fitted(BMp, table).impute(table), expected)


@pytest.mark.parametrize("cls", [VAE, QVAEh])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_only_shift_the_density(cls, scale):
    model, scaled = fitted(cls, REAL), fitted(cls, REAL * scale)
    expected = model.log_likelihood(REAL) - 4 * np.log(scale)
    # Rounding can reorder the merged rows, which changes the noise of training.
    np.testing.assert_allclose(
        scaled.log_likelihood(REAL * scale).mean(), expected.mean(), atol=0.1
    )
    np.testing.assert_allclose(scaled.sample(2000).std(0) / scale, REAL.std(0), rtol=0.2)
    covariance = scaled.layer_parameters(REAL * scale)[-1].covariance
    assert 0.05 < covariance[0, 0, 0] / scale**2 < 2


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    st.sampled_from([BMp, QBMp, QBMh, QVAEh, VAE, DVAE, QBM]),
    st.sampled_from([1, 2, 7, 60]),
    st.sampled_from([1, 2, 5, 14]),
    st.sampled_from([0.0, 0.02, 0.5, 1.0]),
    st.sampled_from([0.0, 0.0, 0.3, 1.0]),
    st.booleans(),
    st.integers(0, 100),
)
def test_degenerate_tables_give_finite_results(cls, n_rows, width, density, holes, twin, seed):
    rng = np.random.default_rng(seed)
    table = (rng.random((n_rows, width)) < density).astype(float)
    if twin:
        table[:, -1] = table[:, 0]
    table[rng.random(table.shape) < holes] = np.nan
    model = cls(max_iter=5, batch_size=1000, random_state=seed).fit(table)
    unseen = np.vstack([table[:3], np.full(width, 7.0), np.full(width, np.nan)])
    for method in (model.score_samples, model.log_likelihood, model.transform):
        assert np.isfinite(method(unseen)).all()
    is_filled = ~np.isnan(table).all(axis=0)
    assert np.isfinite(model.impute(unseen)[:, is_filled]).all()
    assert model.log_likelihood(unseen)[-1] == 0
    assert (np.isfinite(model.sample(3)) == is_filled).all()


def test_under_binarize_a_new_value_goes_to_the_nearer_level():
    model = BMp(binarize="median", max_iter=4).fit(X)
    np.testing.assert_array_equal(model.transform(0.1 + 0.7 * X), model.transform(X))


@pytest.mark.parametrize("cls", [QBMh, QVAEh])
def test_a_weight_acts_as_repeated_rows(cls):
    counts = np.random.default_rng(0).integers(0, 4, len(REAL))
    weighted, repeated = (
        fitted(cls, REAL, sample_weight=counts),
        fitted(cls, REAL.repeat(counts, 0)),
    )
    assert np.isfinite(weighted.history_.validation).all()
    np.testing.assert_array_equal(weighted.log_likelihood(REAL), repeated.log_likelihood(REAL))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (np.where(X, np.inf, 0), "infinity"),
        (pd.DataFrame({"vote": ["yes", "no", "Yes"]}), "vote"),
        (np.empty((0, 3)), "0 sample"),
        (X[0], "2D"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(table, cause):
    with pytest.raises(ValueError, match=cause):
        BMp().fit(table)


def test_reordered_columns_are_refused():
    frame = pd.DataFrame(X, columns=NAMES)
    model, reordered = fitted(BMp, frame), frame[NAMES[::-1]]
    for call in (model.score, model.impute, lambda x: model.sample(given=x.iloc[0])):
        with pytest.raises(ValueError, match="same order"):
            call(reordered)
    with pytest.raises(ValueError, match="same order"):
        fitted(BMp, frame, X_val=reordered)


BAD = {
    "n_components": [0, 1.5, "2", 10**8],
    "latent_qubits": [(0,), "4", None],
    "hidden_layer_sizes": [(-1,), 2.5, (10**6, 10**6)],
    "activation": ["sigmoid"],
    "sampler": ["gibbs", 3, None],
    "n_slices": [0, 2.5, 10**6, None],
    "gamma": [0, -1, 5, np.nan],
    "couplings": ["dense"],
    "connectivity": [np.ones((3, 3))],
    "n_bins": [1, 1000, "all"],
    "column_types": ["real", {"nothing": "integer"}],
    "label_weight": [-1, 1],
    "covariates": [[8], ["batch"], list(range(8))],
    "binarize": ["mean", np.nan],
    "objective": ["mle"],
    "gradient": ["exact", "reparam"],
    "n_particles": [0],
    "alpha": [-1, np.inf],
    "coupling_penalty": [-1, "l1"],
    "max_iter": [0, 1.5, "all", True],
    "batch_size": [0],
    "learning_rate": [0, np.nan],
    "early_stopping": ["yes"],
    "validation_fraction": [0, 1],
    "n_iter_no_change": [0],
    "abc_delta": [-1, "big"],
    "score_effort": [0, 1e9],
    "n_jobs": [0, 1.5],
    "random_state": [-1, "seed"],
}


@pytest.mark.parametrize(("name", "value"), [(n, v) for n, values in BAD.items() for v in values])
def test_bad_parameters_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        QBMh(**{name: value}).fit(X)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (BMp(objective="qelbo"), "has none"),
        (QBM(gradient="score"), "has none"),
        (DVAE(objective="iwae", gradient="reparam"), "importance"),
        (VAE(gradient="score", n_particles=1), "baseline"),
        (QBMp(n_slices=None), "ctqmc"),
        (HSN([]), "at least one"),
        (HSN([Gaussian(), Boltzmann()]), "latent layer"),
        (HSN([Gaussian(2), Boltzmann(3)]), "8 columns"),
        (HSN("Gaussian"), "list of objects"),
    ],
    ids=str,
)
def test_meaningless_combinations_are_refused_with_the_reason(model, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        model.fit(X)
