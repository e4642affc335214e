"""What a fit keeps, and what it leaves alone."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from skhsn import QBM, VAE, BMp, QBMh, QBMp, QVAEh
from skhsn.datasets import make_prototypes
from skhsn.samplers import BudgetExhausted, Context, Sampler, TrotterSampler

X, HELD_OUT = np.split(make_prototypes(200, random_state=0), 2)


class Failing(Sampler):
    def __init__(self, error=RuntimeError, after=60):
        self.error, self.after = error, after

    def open(self, rng, *, training):
        inner, context = TrotterSampler().open(rng, training=training), Context()
        calls = iter(range(self.after))

        def contrast(ising, problems):
            if next(calls, None) is None:
                raise self.error("Out of time.")
            return inner.contrast(ising, problems)

        context.contrast = contrast
        return context


def test_early_stopping_keeps_the_best_weights():
    settings = {"alpha": 0, "max_iter": 2000, "n_iter_no_change": 3, "random_state": 0}
    model = QBM(**settings).fit(X, X_val=HELD_OUT)
    curve = model.history_.validation
    assert model.n_iter_ < 2000
    assert curve.max() > curve[-1]
    assert model.log_likelihood(HELD_OUT).mean() == pytest.approx(curve.max())
    last = QBM(**settings | {"max_iter": 100}, early_stopping=False).fit(X, X_val=HELD_OUT)
    assert last.n_iter_ == 100
    assert last.log_likelihood(HELD_OUT).mean() == pytest.approx(last.history_.validation[-1])


@pytest.mark.parametrize("error", [KeyboardInterrupt, ConnectionError])
def test_an_interrupted_fit_leaves_the_best_weights_so_far(error):
    model = QBM(sampler=Failing(error), coupling_penalty=0, learning_rate=0.005, random_state=0)
    with pytest.raises(error):
        model.fit(X, X_val=X)
    assert model.n_iter_ == 60
    assert model.log_likelihood(X).mean() == pytest.approx(model.history_.validation.max())
    assert model.history_.epoch[-1] == (50 if error is KeyboardInterrupt else 60)


def test_a_spent_budget_ends_the_fit_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="Out of time. Training ended after 60 steps"):
        assert QBMp(sampler=Failing(BudgetExhausted)).fit(X).n_iter_ == 60


@pytest.mark.parametrize(
    ("params", "table"),
    [
        ({}, np.full((5, 3), np.inf)),
        ({"gamma": -1}, X[:, :3]),
        ({"sampler": Failing(ValueError, 0)}, X[:, :3]),
    ],
)
def test_a_refused_refit_leaves_the_earlier_model_intact(params, table):
    model = QBMp(max_iter=3).fit(X)
    before = model.score_samples(X)
    with pytest.raises(ValueError):
        model.set_params(**params).fit(table)
    np.testing.assert_array_equal(model.score_samples(X), before)


@pytest.mark.parametrize("cls", [QBMp, QBMh, QVAEh, VAE, QBM])
@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("rate", [30.0, 1e200])
def test_a_diverging_fit_stays_finite(cls, early_stopping, rate):
    model = cls(
        learning_rate=rate, alpha=0, max_iter=30, early_stopping=early_stopping, random_state=0
    )
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model.fit(X)
    assert all(np.isfinite(array).all() for array in model.weights_.values())
    assert np.isfinite(model.score_samples(HELD_OUT)).all()


def test_a_seed_gives_the_same_model_in_a_new_process():
    fit = "QBMh(max_iter=10, random_state=3).fit(make_prototypes(100, random_state=0))"
    code = "from skhsn import QBMh; from skhsn.datasets import make_prototypes; "
    code += f"print({fit}.weights_['decoder2.weights'].tobytes().hex())"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert printed.strip().decode() == eval(fit).weights_["decoder2.weights"].tobytes().hex()


def test_global_random_state_is_left_alone():
    before = np.random.get_state()  # noqa: NPY002
    model = QBMh(max_iter=2).fit(X)
    model.score(X), model.sample(3)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_results_do_not_depend_on_n_jobs():
    wide = np.tile(X, 5)
    one, two = (BMp(max_iter=3, n_jobs=n_jobs, random_state=0).fit(wide) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.score_samples(wide), two.score_samples(wide))
    np.testing.assert_array_equal(one.sample(20_000), two.sample(20_000))


def test_verbose_shows_a_progress_bar(capsys):
    BMp(max_iter=3).fit(X)
    assert not capsys.readouterr().err
    BMp(max_iter=3, verbose=True).fit(X)
    assert "3/3" in capsys.readouterr().err


def test_partial_fit_learns_from_pieces():
    rng = np.random.default_rng(0)
    pairs = rng.integers(0, 2, (6000, 3)).repeat(2, axis=1) ^ (rng.random((6000, 6)) < 0.05)
    model = QBM(random_state=0)
    for piece in np.split(pairs[1000:], 100):
        model.partial_fit(piece)
    whole = QBM(random_state=0).fit(pairs[1000:])
    assert (model.n_iter_, len(model.history_.train)) == (100, 100)
    assert model.n_samples_seen_ == pytest.approx(5000, rel=0.05)
    assert (
        model.log_likelihood(pairs[:1000]).mean() > whole.log_likelihood(pairs[:1000]).mean() - 0.03
    )
    assert not hasattr(model.fit(pairs[:50]), "optimizer_state_")


@pytest.mark.parametrize(
    ("model", "width", "limit"),
    [
        (QBMp(sampler="exact"), 13, "12 qubits"),
        (QBMp(n_slices=10**9), 8, "1024"),
        (QBMp(couplings="conditional"), 5000, "32768 couplings"),
        (QBMp(), 50_000, "2097152 couplings"),
    ],
)
def test_limits_are_refused_before_any_large_allocation(model, width, limit):
    table = sparse.eye_array(20, width, format="csr")
    tracemalloc.start()
    with pytest.raises(ValueError, match=limit):
        model.fit(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_wide_full_covariance_is_refused():
    with pytest.raises(ValueError, match="256 units"):
        QVAEh(covariance_type="full").fit(np.random.default_rng(0).normal(size=(20, 300)))


def test_importing_compiles_nothing_and_leaves_ocean_alone():
    code = (
        "import sys, skhsn; from numba.core.dispatcher import Dispatcher; import gc; "
        "kernels = [o for o in gc.get_objects() if issubclass(type(o), Dispatcher)]; "
        "assert kernels and not any(kernel.signatures for kernel in kernels); "
        "assert not {'dimod', 'dwave.system', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_partial_fit_on_small_batches_does_not_undo_a_fit():
    rows, held_out = np.split(make_prototypes(2000, random_state=0), 2)
    model = BMp(random_state=0).fit(rows)
    before = model.log_likelihood(held_out).mean()
    for piece in np.split(rows[:100], 10):
        model.partial_fit(piece)
    assert model.log_likelihood(held_out).mean() > before - 0.02


def test_partial_fit_refuses_a_tiny_first_batch_and_a_changed_model():
    with pytest.raises(ValueError, match="at least 10 rows"):
        VAE().partial_fit(X[:2])
    with pytest.raises(ValueError, match="cannot change"):
        BMp().partial_fit(X).set_params(n_components=3).partial_fit(X)


def test_the_scale_of_fractional_weights_does_not_matter():
    weight = np.random.default_rng(0).uniform(1, 3, len(X))
    small, large = (QBM(random_state=0).fit(X, sample_weight=weight * k) for k in (4, 4096))
    np.testing.assert_allclose(small.couplings_, large.couplings_, atol=1e-6)
