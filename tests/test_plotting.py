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
    LatentSpaceDisplay,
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
        TransverseFieldDisplay.from_estimator(model, X, n_refits=2),
    ):
        assert set(AWKWARD) <= drawn_text(display)


def test_displays_draw_on_the_given_axes_and_again_on_new_ones(model, X):
    for make in (
        lambda ax: LatentSpaceDisplay.from_estimator(model, X, ax=ax),
        lambda ax: TrainingCurveDisplay.from_estimator(model, ax=ax),
        lambda ax: SampleStatisticsDisplay.from_estimator(model, X, ax=ax),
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


def test_zero_coupling_is_neutral_and_wide_matrices_stay_readable():
    W = np.diag(np.full(199, 0.3), 1)
    display = CouplingDisplay(Bunch(mean=W + W.T, names=[f"c{i}" for i in range(200)])).plot()
    assert display.image_.get_clim() == (-0.3, 0.3)
    labels = [label.get_text() for label in display.ax_.get_yticklabels()]
    assert labels == [f"c{i}" for i in display.ax_.get_yticks()] and len(labels) <= 40


def test_bad_input_is_named(model, X):
    embed = LatentSpaceDisplay.from_estimator
    cases = [
        (ValueError, "components", lambda: embed(model, X, components=(0, 2))),
        (ValueError, "components", lambda: embed(model, X, components=1)),
        (ValueError, "inconsistent", lambda: embed(model, X, [0, 1])),
        (ValueError, "20 classes", lambda: embed(model, X, np.arange(60).astype(str))),
        (TypeError, "transform", lambda: embed(None, X)),
        (TypeError, "Axes", lambda: embed(model, X, ax=plt.figure())),
        (TypeError, "skhsn model", lambda: TrainingCurveDisplay.from_estimator(X)),
        (ValueError, "spread", lambda: TransverseFieldDisplay(transverse_fields(model, X))),
    ]
    for error, message, call in cases:
        with pytest.raises(error, match=message):
            call()
