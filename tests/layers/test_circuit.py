"""Circuit layers against Qiskit, the parameter-shift rule and enumeration."""

import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from qiskit import qasm2
from qiskit.quantum_info import Statevector
from scipy.special import expit
from scipy.stats import chisquare

from skhsn import HSN, ConditionalHSN
from skhsn.inference.objectives import Objective
from skhsn.inspection import to_qasm
from skhsn.layers import Accuracy, Boltzmann, Circuit, Gaussian, Place, Start, Training, circuit
from skhsn.layers.state_vector import Ansatz, born_rule
from tests.inference.stacks import random_stack
from tests.inference.test_objectives import assert_gradient_matches_differences

OUTPUT = Place(has_parent=True, is_output=True, n_slices=1)
TRAINING = Training(None, np.random.default_rng(0), 1)
QUICK = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def outcomes(n):
    """Every row of n bits, in Qiskit's order: bit 0 changes fastest."""
    return np.array(list(product((0, 1), repeat=n)))[:, ::-1]


def by_qiskit(program):
    gates = qasm2.loads(program, strict=True).remove_final_measurements(inplace=False)
    return Statevector(gates).probabilities()


def random_layer(size, depth=2, n_machines=3):
    layer = Circuit(size, depth).resolve(size, OUTPUT).build(OUTPUT)
    return layer, np.random.default_rng(size).normal(size=(n_machines, len(layer.outputs.rate)))


def tables_by_qiskit(layer, theta):
    angles = layer.describe(theta)["angles"].reshape(len(theta), -1)
    return np.array([by_qiskit(layer.ansatz.to_qasm(row)) for row in angles])


def log_prob(layer, theta, values, **accuracy):
    seeds = np.zeros((len(theta), values.shape[1]), np.uint64)
    return layer.log_prob(theta, values.astype(np.int8), seeds, Accuracy(**accuracy))


@pytest.mark.parametrize("size, depth", [(1, 1), (1, 3), (2, 2), (3, 1), (5, 3), (12, 2)])
def test_probabilities_match_qiskit_on_the_export(size, depth):
    layer, theta = random_layer(size, depth, n_machines=2 if size > 5 else 19)
    theta[0, -1] = 1e-20  # OpenQASM has no such notation
    expected = tables_by_qiskit(layer, theta)
    found = np.exp(log_prob(layer, theta, 2 * outcomes(size)[None] - 1))
    assert_allclose(found, expected, rtol=1e-8, atol=1e-8 / 2**size)
    assert_allclose(found.sum(axis=1), 1, rtol=1e-12)


@pytest.mark.parametrize("size, depth", [(1, 2), (2, 1), (3, 2), (6, 3)])
def test_adjoint_gradients_match_the_parameter_shift_rule(size, depth):
    ansatz, rng = Ansatz(size, depth), np.random.default_rng(0)
    angles, weight = rng.normal(0, 2, (19, len(ansatz.gates))), rng.normal(size=(19, 2**size))

    def value(shift):
        return (weight * born_rule(ansatz.amplitudes(angles + shift))).sum(axis=1)

    shifts = np.pi / 2 * np.eye(angles.shape[1])
    expected = np.transpose([(value(shift) - value(-shift)) / 2 for shift in shifts])
    assert_allclose(
        ansatz.gradient(angles, ansatz.amplitudes(angles), weight), expected, atol=1e-13
    )


@QUICK
@given(st.data(), st.sampled_from([1, 3]), st.integers(0, 2))
def test_missing_values_and_tolerances_sum_over_outcomes(data, n_sets, blur):
    values = data.draw(arrays(np.int8, (n_sets, 4, 3), elements=st.integers(-1, 1)))
    layer, theta = random_layer(3)
    spins, table = 2 * outcomes(3) - 1, tables_by_qiskit(layer, theta)[:, None]
    n_wrong = (values[:, :, None] * spins < 0).sum(axis=3)
    expected = (table * (n_wrong <= blur)).sum(axis=2)
    assert_allclose(np.exp(log_prob(layer, theta, values, blur=blur)), expected, atol=1e-8)

    posterior = table * (n_wrong == 0)
    posterior /= posterior.sum(axis=2, keepdims=True)
    arguments = (theta, values, np.zeros((3, 4), np.uint64), Accuracy())
    assert_allclose(layer.mean(*arguments), posterior @ spins, atol=1e-6)
    parity = layer.expectation(*arguments, lambda spins: spins.prod(axis=-1, keepdims=True))
    assert_allclose(parity[..., 0], posterior @ spins.prod(axis=1), atol=1e-6)


@pytest.mark.parametrize("clamp", [None, [0, 1, 0], [-1, 0, 1]])
def test_samples_follow_the_circuit(clamp):
    layer, theta = random_layer(3)
    machine = np.arange(30_000) % 2 * 2
    seeds = np.random.default_rng(0).integers(2**64, size=len(machine), dtype=np.uint64)
    known = None if clamp is None else np.tile(np.int8(clamp), (len(machine), 1))
    drawn = (layer.sample(theta, machine, known, seeds, Accuracy()) > 0) @ [1, 2, 4]
    allowed = ((2 * outcomes(3) - 1) * (clamp or 0) >= 0).all(axis=1)
    for index in (0, 2):
        counts = np.bincount(drawn[machine == index], minlength=8)[allowed]
        chances = tables_by_qiskit(layer, theta)[index, allowed]
        assert counts.sum() == 15_000
        assert chisquare(counts, 15_000 * chances / chances.sum()).pvalue > 1e-3


@pytest.mark.parametrize("n_sets", [1, 37])
def test_results_do_not_depend_on_how_circuits_are_batched(n_sets, monkeypatch):
    (layer, theta), rng = random_layer(4, n_machines=37), np.random.default_rng(0)
    values, weight = rng.integers(-1, 2, (n_sets, 5, 4), np.int8), rng.random((37, 5))
    seeds, machine = rng.integers(2**64, size=(37, 5), dtype=np.uint64), rng.integers(37, size=37)
    known = rng.integers(-1, 2, (37, 4), np.int8)

    def results():
        return (
            log_prob(layer, theta, values),
            layer.mean(theta, values, seeds, Accuracy()),
            layer.gradient(theta, values, weight, TRAINING)[0],
            layer.sample(theta, machine, known, seeds[:, 0], Accuracy()),
        )

    together = results()
    monkeypatch.setattr(circuit, "_CELLS_PER_BATCH", 1)
    for found, expected in zip(results(), together, strict=True):
        assert_allclose(found, expected, atol=1e-12)


def test_an_impossible_outcome_has_a_finite_score_gradient_and_completion():
    layer, theta = random_layer(2, depth=1, n_machines=1)
    theta[:] = 0
    theta[0, 0] = 1e4  # qubit 0 is certain to read 1
    values = np.array([[[-1, 1], [-1, 0]]], np.int8)
    assert tables_by_qiskit(layer, theta)[0, [0, 2]].max() < 1e-30
    scores, seeds = log_prob(layer, theta, values), np.zeros((1, 2), np.uint64)
    assert ((scores > -30) & (scores < -15)).all()
    assert np.isfinite(layer.gradient(theta, values, np.ones((1, 2)), TRAINING)[0]).all()
    assert_allclose(layer.mean(theta, values, seeds, Accuracy()), values, atol=1e-9)
    assert layer.sample(theta, np.zeros(1, int), values[:, 1], seeds[:, 0], Accuracy())[0, 0] == -1


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_circuit_starts_as_independent_qubits_with_the_data_means(depth):
    layer, _ = random_layer(3, depth)
    mean, nothing = np.array([-0.9, 0.0, 0.5]), np.empty((0, 3))
    theta = layer.initialise(Start(mean, np.zeros((10_000, 3)), nothing, nothing))[0][None]
    expected = ((1 + (2 * outcomes(3) - 1) * mean) / 2).prod(axis=1)
    assert_allclose(tables_by_qiskit(layer, theta)[0], expected, atol=1e-4)


@pytest.mark.parametrize("objective", [Objective("elbo", 2), Objective("iwae", 3)], ids=str)
@pytest.mark.parametrize("missing", [0, 0.3])
def test_gradients_through_a_stack_match_finite_differences(objective, missing):
    layers = [Circuit(2, 2), Gaussian(2), Circuit(2, 1), Circuit(3, 2)]
    assert_gradient_matches_differences(random_stack(layers), objective, missing, step=1e-6)
    stack = random_stack([Gaussian(2), Circuit(3, 2)])
    assert_gradient_matches_differences(stack, objective, missing, step=1e-6)


def noisy_copies(n_rows, seed):
    """Four copies of one fair bit, each flipped with chance 0.1."""
    rng = np.random.default_rng(seed)
    return ((rng.random((n_rows, 1)) < 0.5) ^ (rng.random((n_rows, 4)) < 0.1)).astype(float)


INDEPENDENT = Boltzmann(connectivity=np.zeros((4, 4)))
STACKS = {
    "alone": [Circuit()],
    "output": [Gaussian(1), Circuit()],
    "middle": [Gaussian(1), Circuit(2), INDEPENDENT],
    "z0": [Circuit(2), INDEPENDENT],
    "sampled z0": [Circuit(7, 1), INDEPENDENT],
}


@pytest.mark.parametrize("objective", ["elbo", "iwae"])
@pytest.mark.parametrize("name", STACKS)
def test_default_settings_learn_in_any_position_from_rows_with_holes(name, objective):
    X = noisy_copies(300, seed=0)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    model = HSN(STACKS[name], objective=objective, random_state=0).fit(X)
    n_ones = outcomes(4).sum(axis=1)
    truth = (0.9**n_ones * 0.1 ** (4 - n_ones) + 0.1**n_ones * 0.9 ** (4 - n_ones)) / 2
    learned = model.log_likelihood(outcomes(4))
    assert np.exp(learned).sum() == pytest.approx(1, abs=0.02)
    assert truth @ (np.log(truth) - learned) < 0.1  # independent columns give 0.83
    assert model.impute([[1, 1, 1, np.nan]])[0, 3] > 0.75


def test_a_fitted_model_is_the_circuit_that_it_exports():
    X = noisy_copies(200, seed=0)
    X[::2, 0] = 1  # so that swapping bits, or their order, would show
    model = pickle.loads(pickle.dumps(HSN([Circuit()], random_state=0).fit(X)))
    (program,) = to_qasm(model, X[:1])
    assert_allclose(by_qiskit(program), np.exp(model.log_likelihood(outcomes(4))), atol=1e-8)
    for sampler in ("exact", "ctqmc"):
        other = HSN([Circuit()], sampler=sampler, random_state=0).fit(X)
        assert_allclose(other.log_likelihood(X), model.log_likelihood(X), atol=0.1)


def test_scales_share_the_qubits_and_stay_normalised():
    X = np.random.default_rng(0).integers(10, size=(60, 2))  # 18 qubits at one for each step
    model = HSN([Circuit(depth=1)], max_iter=2, random_state=0).fit(X)
    assert model.architecture_["layers"][0].size == 12
    rows = list(product(range(-10, 20), repeat=2))
    assert np.exp(model.log_likelihood(rows)).sum() == pytest.approx(1, abs=0.01)


def test_each_input_has_its_own_circuit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1))
    y = (rng.random((300, 2)) < expit(X * [3, -3])).astype(int)
    model, inputs = ConditionalHSN([Circuit()], random_state=0).fit(X, y), np.array([[-1.5], [1.5]])
    found = np.array([by_qiskit(program) for program in to_qasm(model, inputs)])
    expected = model.log_likelihood(inputs.repeat(4, axis=0), np.tile(outcomes(2), (2, 1)))
    assert_allclose(found.ravel(), np.exp(expected), atol=1e-8)
    assert_array_equal(outcomes(2)[found.argmax(axis=1)], [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    "layers, n_columns, message",
    [
        ([Circuit()], 13, "at most 12 qubits, got 13"),
        ([Circuit(10**9), Boltzmann()], 3, "at most 12 qubits"),
        ([Circuit(depth=0)], 3, "depth"),
        ([Circuit(depth=10**9)], 3, "depth"),
        ([Circuit(depth=1.5)], 3, "depth"),
    ],
)
def test_bad_settings_are_refused(layers, n_columns, message):
    with pytest.raises((ValueError, TypeError), match=message):
        HSN(layers).fit(np.eye(n_columns))


def test_export_needs_a_circuit():
    X = noisy_copies(30, seed=0)
    with pytest.raises(ValueError, match="no Circuit layer"):
        to_qasm(HSN([Boltzmann()], max_iter=1).fit(X), X)
