import io
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.utils import Bunch

from skhsn import QBM, QBMp
from skhsn.datasets import make_prototypes
from skhsn.inspection import transverse_fields
from skhsn.plotting import (
    CouplingDisplay,
    EdgeDisplay,
    HamiltonianDisplay,
    LatentSpaceDisplay,
    LoadingsDisplay,
    SampleStatisticsDisplay,
    TrainingCurveDisplay,
    TransverseFieldDisplay,
)

AWKWARD = ["$a_b", "<b>", r"$\nosuch$", "_private", r"from \$1", "$1 to $2"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def X():
    return pd.DataFrame(make_prototypes(60, n_features=6, random_state=0), columns=AWKWARD)


@pytest.fixture(scope="module")
def model(X):
    return QBMp(max_iter=30, random_state=0).fit(X)


def drawn_text(display):
    """The strings that a reader sees."""
    picture = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(picture, format="svg")
    return {node.text for node in ElementTree.fromstring(picture.getvalue()).iter()}


def test_only_plotting_imports_matplotlib():
    code = "import sys, skhsn, skhsn.inspection; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_names_appear_as_typed(model, X):
    for display in (
        LatentSpaceDisplay.from_estimator(model, X, AWKWARD * 10),
        CouplingDisplay.from_estimator(model, X),
        LoadingsDisplay.from_estimator(model, X),
        HamiltonianDisplay.from_estimator(QBM(max_iter=2).fit(X), X),
        TransverseFieldDisplay.from_estimator(model, X, n_refits=2),
    ):
        assert set(AWKWARD) <= drawn_text(display)
    assert "<b>  –  $1 to $2" in drawn_text(EdgeDisplay.from_estimator(model, X))


def test_displays_draw_on_the_given_axes_and_again_on_new_ones(model, X):
    for make in (
        lambda ax: LatentSpaceDisplay.from_estimator(model, X, ax=ax),
        lambda ax: TrainingCurveDisplay.from_estimator(model, ax=ax),
        lambda ax: SampleStatisticsDisplay.from_estimator(model, X, ax=ax),
        lambda ax: EdgeDisplay.from_estimator(model, X, ax=ax),
        lambda ax: LoadingsDisplay.from_estimator(model, X, ax=ax),
        lambda ax: CouplingDisplay.from_estimator(model, X, ax=ax),
        lambda ax: TransverseFieldDisplay.from_estimator(model, X, n_refits=2, ax=ax),
    ):
        figure, ax = plt.subplots()
        display = make(ax)
        assert display.ax_ is ax and display.figure_ is figure and ax.has_data()
        assert display.plot().figure_ is not figure and display.ax_.has_data()


def test_latent_space_puts_each_class_at_its_rows(model, X):
    y, embedding = np.arange(60) % 3, model.transform(X)
    display = LatentSpaceDisplay.from_estimator(model, X, y, components=(1, 0))
    for label, points in enumerate(display.scatters_):
        np.testing.assert_allclose(points.get_offsets(), embedding[y == label, ::-1])
    assert [text.get_text() for text in display.ax_.get_legend().get_texts()] == ["0", "1", "2"]


def test_latent_space_takes_one_component_missing_labels_and_numbers():
    embedding = np.arange(30.0)[:, None]
    assert len(LatentSpaceDisplay(embedding, np.array(["a", None] * 15)).plot().scatters_) == 2
    (points,) = LatentSpaceDisplay(embedding, np.linspace(0, 1, 30)).plot().scatters_
    np.testing.assert_array_equal(points.get_array(), np.linspace(0, 1, 30))


def test_training_curves_follow_the_history(model, X):
    train, validation = TrainingCurveDisplay.from_estimator(model).lines_
    np.testing.assert_array_equal(train.get_data(), [model.history_.epoch, model.history_.train])
    np.testing.assert_array_equal(validation.get_ydata(), model.history_.validation)
    unchecked = QBM(max_iter=2, early_stopping=False).fit(X)
    assert len(TrainingCurveDisplay.from_estimator(unchecked).lines_) == 1


def test_fields_come_with_their_spread_and_initial_value(model, X):
    display = TransverseFieldDisplay.from_estimator(model, X, n_refits=3, random_state=0)
    gamma = model.layer_parameters(X)[-1].gamma
    np.testing.assert_allclose(display.points_.get_xdata(), gamma.mean(axis=0))
    ends = np.array(display.intervals_.get_segments())[:, :, 0].T
    np.testing.assert_allclose(ends, np.percentile(display.fields.refits, [5, 95], axis=0))
    assert display.initial_line_.get_xdata()[0] == model.gamma


def test_statistics_put_the_data_on_the_horizontal_axis(model, X):
    display = SampleStatisticsDisplay.from_estimator(model, X, random_state=0)
    covariances, _, means = (points.get_offsets()[:, 0] for points in display.scatters_)
    np.testing.assert_allclose(means, 2 * X.mean() - 1)
    expected = 4 * np.cov(X.T, ddof=0)[np.triu_indices(6, 1)]
    np.testing.assert_allclose(covariances, expected, atol=1e-12)


@pytest.mark.parametrize("side", [None, 5])
def test_wide_heat_maps_are_clustered_and_their_names_never_overlap(side):
    module = np.random.default_rng(0).permutation(200) % 5
    names = np.array([f"gene{i}" for i in range(200)])
    W = 0.3 * (module[:, None] == module) * (1 - np.eye(200))
    for display, values in (
        (CouplingDisplay(Bunch(mean=W, names=names)), W.sum(axis=1)),
        (LoadingsDisplay(Bunch(weight=0.3 * np.eye(5)[module], names=names)), np.full(200, 0.3)),
    ):
        ax = side and plt.subplots(figsize=(side, side), layout="constrained")[1]
        display.plot(ax).figure_.draw_without_rendering()
        assert np.count_nonzero(np.diff(module[display.order_])) == 4
        assert display.image_.get_clim() == (-0.3, 0.3)
        np.testing.assert_allclose(display.image_.get_array().sum(axis=1), values[display.order_])
        labels, ticks = display.ax_.get_yticklabels(), display.ax_.get_yticks()
        assert [label.get_text() for label in labels] == names[display.order_][ticks].tolist()
        assert len(labels) == 200 or side
        heights = [label.get_window_extent().y0 * 72 / display.figure_.dpi for label in labels]
        assert np.abs(np.diff(heights)).min() >= labels[0].get_fontsize() >= 5


def test_legends_stay_off_the_data_and_on_the_page(model, X):
    for display in (
        LatentSpaceDisplay.from_estimator(
            model, X, [f"a long class name {k}" for k in range(20)] * 3
        ),
        TrainingCurveDisplay.from_estimator(model),
        SampleStatisticsDisplay.from_estimator(model, X),
    ):
        display.figure_.draw_without_rendering()
        legend = display.ax_.get_legend().get_window_extent()
        assert not legend.overlaps(display.ax_.bbox)
        assert display.figure_.bbox.count_contains(legend.corners()) == 4


def test_bars_are_95_percent_intervals_and_unbounded_ones_leave_the_axes():
    X, X_transverse = np.random.default_rng(0).random((2, 500, 3)) < [[[0.5]], [[0.8]]]
    qbm = QBM(sampler="ctqmc", random_state=0).fit(X, X_transverse=X_transverse)
    whole = HamiltonianDisplay.from_estimator(qbm, X, X_transverse)
    fields = TransverseFieldDisplay.from_estimator(qbm, X, X_transverse=X_transverse)
    pairs = EdgeDisplay.from_estimator(qbm, X, X_transverse=X_transverse)
    for bars, axis, centre, error in (
        (whole.intervals_[0], 1, qbm.biases_, whole.errors.b),
        (
            whole.intervals_[2],
            1,
            *(W[np.triu_indices(3, 1)] for W in (qbm.couplings_, whole.errors.W)),
        ),
        (fields.intervals_, 0, qbm.transverse_fields_, whole.errors.gamma),
        (pairs.intervals_, 0, pairs.edges.weight, pairs.edges.standard_error),
    ):
        ends = np.array(bars.get_segments())[:, :, axis].T
        np.testing.assert_allclose(ends, [centre - 1.96 * error, centre + 1.96 * error])
    whole.errors.gamma[0] = np.inf
    (_, low), (_, high) = whole.plot().intervals_[1].get_segments()[0]
    assert low < whole.ax_.get_ylim()[0] < whole.ax_.get_ylim()[1] < high


def test_bad_input_is_named(model, X):
    embed = LatentSpaceDisplay.from_estimator
    cases = [
        (ValueError, "components", lambda: embed(model, X, components=(0, 2))),
        (ValueError, "components", lambda: embed(model, X, components=1)),
        (ValueError, "inconsistent", lambda: embed(model, X, [0, 1])),
        (ValueError, "20 classes", lambda: embed(model, X, np.arange(60).astype(str))),
        (ValueError, "max_edges", lambda: EdgeDisplay.from_estimator(model, X, max_edges=0)),
        (ValueError, "cluster", lambda: CouplingDisplay.from_estimator(model, X, cluster="yes")),
        (TypeError, "transform", lambda: embed(None, X)),
        (TypeError, "Axes", lambda: embed(model, X, ax=plt.figure())),
        (TypeError, "skhsn model", lambda: TrainingCurveDisplay.from_estimator(X)),
        (ValueError, "spread", lambda: TransverseFieldDisplay(transverse_fields(model, X))),
    ]
    for error, message, call in cases:
        with pytest.raises(error, match=message):
            call()
