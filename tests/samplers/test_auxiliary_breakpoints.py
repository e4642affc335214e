"""The paper's energies E3 and E4, and its scheme of rejection and weights."""

from itertools import combinations

import dimod
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skhsn import TransverseIsing
from skhsn.ising import Graph
from skhsn.samplers import AuxSampler, breakpoint_energy
from skhsn.samplers.auxiliary.breakpoint_code import BreakpointCode
from tests import oracle
from tests.samplers import path_oracle

TWO_SPINS = TransverseIsing([1, -0.5], [[0, 0.5], [0.5, 0]], gamma=4, n_slices=4)  # Fig. 3B


def encode(paths, n_groups):
    """The valid configuration of each path, from the documented meaning of the labels."""
    flips, bits = paths != paths[..., :1], {}
    for m, group in enumerate(path_oracle.groups(paths.shape[-1], n_groups)):
        u = flips[..., group].argmax(-1).T
        v = u + flips[..., group].sum(-1).T
        for i in range(len(u)):
            for place in range(int(np.ceil(np.log2(len(group) + 1)))):
                bits["u", i, m, place], bits["v", i, m, place] = (
                    u[i] >> place & 1,
                    v[i] >> place & 1,
                )
            bits["a", i, m] = v[i] > u[i]
            if m:
                bits["e", i, m] = flips[:, i, group[0] - 1] & flips[:, i, group[0]]
        for i, j in combinations(range(len(u)), 2):
            bits["a1", i, j, m], bits["a2", i, j, m] = u[i] > u[j], v[i] > v[j]
            bits["a3", i, j, m], bits["a4", i, j, m] = u[i] > v[j], u[j] > v[i]
    return np.array(list(bits.values()), np.int8).T, list(bits)


def assert_equals_e2(ising, clamp, n_groups, offset=0.0, penalty=5.0):
    model = breakpoint_energy(ising, clamp, n_groups=n_groups, offset=offset, penalty=penalty)
    paths = path_oracle.all_paths(ising, clamp, n_groups)
    bits, labels = encode(paths, min(n_groups, ising.n_slices - 1))
    assert model.vartype is dimod.BINARY and set(labels) == set(model.variables)
    log_weights = path_oracle.log_weights(ising, paths)
    expected = log_weights[0] - log_weights - offset * (paths != paths[..., :1]).sum((1, 2))
    np.testing.assert_allclose(model.energies((bits, labels)), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("n_qubits", "n_slices", "n_groups"),
    [(n, t, m) for n in (2, 3) for t, m in [(4, 1), (5, 1), (8, 1), (4, 2), (5, 2)]]
    + [(2, 8, 2), (2, 9, 4), (1, 14, 3)],
)
def test_e3_and_e4_equal_e2_on_every_valid_configuration(n_qubits, n_slices, n_groups):
    ising = oracle.random_ising(n_qubits, n_slices, seed=n_slices)
    assert_equals_e2(ising, [1, -1, -1][:n_qubits], n_groups)


@given(
    seed=st.integers(0, 1000),
    n_slices=st.integers(2, 7),
    n_groups=st.integers(1, 8),
    clamp=st.lists(st.sampled_from([-1, 1]), min_size=1, max_size=2),
    offset=st.floats(0, 3),
    penalty=st.floats(0, 100),
)
@settings(max_examples=40, derandomize=True, deadline=None)
def test_offset_rewards_flips_and_penalty_spares_valid_configurations(
    seed, n_slices, n_groups, clamp, offset, penalty
):
    ising = oracle.random_ising(len(clamp), n_slices, seed)
    assert_equals_e2(ising, clamp, min(n_groups, n_slices - 1), offset, penalty)
    sizes = (breakpoint_energy(ising, clamp, n_groups=m).num_variables for m in (n_slices - 1, 8))
    assert len(set(sizes)) == 1


def test_penalty_is_the_cost_of_a_bit_that_contradicts_a():
    model = breakpoint_energy(TransverseIsing([0.3], [[0]], 1, n_slices=4), [1], penalty=7)
    assert model.energy({**dict.fromkeys(model.variables, 0), ("v", 0, 0, 1): 1}) == 7


@pytest.mark.parametrize(("n_qubits", "n_slices", "n_groups"), [(2, 4, 1), (2, 5, 1), (1, 8, 2)])
def test_decoding_accepts_each_path_exactly_once(n_qubits, n_slices, n_groups):
    code = BreakpointCode(Graph.complete(n_qubits), n_slices, n_groups)
    n_bits = len(code.labels)
    every = (np.arange(2**n_bits)[:, None] >> np.arange(n_bits) & 1).astype(bool)
    valid, flips = code.decode(every[None], np.ones((4, 1, code.graph.n_edges), bool))
    ising = oracle.random_ising(n_qubits, n_slices, seed=0)
    paths = path_oracle.all_paths(ising, np.ones(n_qubits), n_groups)
    assert sorted(flips[valid].tolist()) == sorted((paths[..., 1:] < 0).tolist())


@pytest.mark.parametrize(
    ("n_qubits", "n_slices", "n_groups", "n_places"),
    [(10, 8, 1, 3), (10, 1024, 1, 10), (40, 5, 1, 3), (40, 61, 4, 4)],
)
def test_variables_grow_with_log_slices_and_degree(n_qubits, n_slices, n_groups, n_places):
    ring = np.roll(np.eye(n_qubits), 1, axis=0)
    ising = TransverseIsing(np.zeros(n_qubits), ring + ring.T, 1, n_slices)
    model = breakpoint_energy(ising, np.ones(n_qubits), n_groups=n_groups)
    degree = 2
    per_line = n_groups * (2 * n_places + 1 + 2 * degree) + n_groups - 1
    assert model.num_variables == n_qubits * per_line


def assert_within_noise(sampler, ising, clamp):
    share = sampler.diagnose(ising, clamp, random_state=0)["effective_sample_size"]
    found = sampler.moments(ising, clamp, random_state=0)
    n_effective = max(share, 0.01) * sampler.n_reads
    path_oracle.assert_estimates(found, ising, clamp, n_effective, sampler.n_groups or 1)


@pytest.mark.parametrize("clamp", [[1, 1], [-1, 1]])  # one keeps a3 and a4, the other a1 and a2
@pytest.mark.parametrize("offset", [None, 1.0])
def test_two_spin_moments(clamp, offset):
    sampler = AuxSampler(40_000, "breakpoints", offset=offset, n_sweeps=64)
    assert_within_noise(sampler, TWO_SPINS, clamp)


@pytest.mark.parametrize(("n_qubits", "n_slices", "n_groups"), [(1, 8, 1), (2, 7, 2), (3, 4, 1)])
def test_moments_with_small_gamma_groups_or_three_qubits(n_qubits, n_slices, n_groups):
    ising = oracle.random_ising(n_qubits, n_slices, seed=2)
    sampler = AuxSampler(12_000, "breakpoints", n_groups)
    assert_within_noise(sampler, ising, [1, -1, 1][:n_qubits])


def test_neal_reads_the_energy():
    assert_within_noise(AuxSampler(4000, "breakpoints", annealer="neal"), TWO_SPINS, [-1, 1])


def test_a_line_without_a_transverse_field_stays_flat():
    ising = TransverseIsing([-30, 0.2], TWO_SPINS.W, [0, 2], n_slices=4)
    assert_within_noise(AuxSampler(4000, "breakpoints"), ising, [1, 1])


def test_tuning_beats_no_offset():
    plain, tuned = (
        AuxSampler(8000, "breakpoints", offset=offset).diagnose(TWO_SPINS, [1, -1], random_state=0)
        for offset in (0, None)
    )
    assert tuned["effective_sample_size"] > 2 * plain["effective_sample_size"]
    assert tuned["effective_sample_size"] < tuned["acceptance_rate"] < 0.5


def test_too_few_valid_reads_raise_and_name_the_remedy():
    ising = oracle.random_ising(8, 5, seed=0)
    sampler = AuxSampler(100, "breakpoints")
    assert sampler.diagnose(ising, np.ones(8), random_state=0)["acceptance_rate"] == 0
    with pytest.raises(RuntimeError, match='0 were valid.*three qubits.*encoding="anchors"'):
        sampler.moments(ising, np.ones(8), random_state=0)


def test_equal_weights_on_one_unlikely_path_do_not_pass():
    sampler = AuxSampler(200, "breakpoints", offset=20)
    assert sampler.diagnose(TWO_SPINS, [1, 1], random_state=0)["acceptance_rate"] > 0.5
    with pytest.raises(RuntimeError, match="offset is too large"):
        sampler.moments(TWO_SPINS, [1, 1], random_state=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ising": "machine"}, "TransverseIsing"),
        ({"ising": oracle.random_ising(2, None, seed=0)}, "n_slices"),
        ({"ising": oracle.random_ising(2, 1, seed=0)}, "n_slices"),
        ({"ising": oracle.random_ising(2, 4, seed=0, batch=(2,))}, "one problem"),
        ({"clamp": [1, 0]}, "every qubit"),
        ({"clamp": [1, 1, 1]}, "clamp of shape"),
        ({"n_groups": 0}, "n_groups"),
        ({"offset": np.nan}, "offset"),
        ({"penalty": -1}, "penalty"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        breakpoint_energy(**{"ising": TWO_SPINS, "clamp": [1, 1], **changes})
