"""The paper's binary energies over break-points, E3 and E4 (appendix A.1), corrected.

Within a group of slices, line i is flat (u = v = 0) or flipped on u < k <= v. In the terms of
`paths`, with kappa = -2 log t, offset c and penalty K, each group contributes

    E3 = sum_i a_i [kappa_i - (field_i + c) (v_i - u_i)] + K (1 - a_i) (set bits of u_i and v_i)
       + sum_{i<j} coupling_ij / 2 [(2 a1 - 1) (u_i - u_j) + (2 a2 - 1) (v_i - v_j)
                                    - 2 a3 (u_i - v_j) - 2 a4 (u_j - v_i)] + K a3 a4
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skhsn._checks import check_count, check_number
from skhsn.ising import Graph, Problems, TransverseIsing
from skhsn.samplers.auxiliary.binary import BinaryEnergy, Terms
from skhsn.samplers.auxiliary.paths import Clamped, group_bounds

if TYPE_CHECKING:
    import dimod

PENALTY = 5.0  # rejection enforces what K does not, and a larger K traps the sampler


class _Group(NamedTuple):
    """One group of slices, and the indices of its bits."""

    length: int
    place: np.ndarray  # (n_places,), powers of two
    u: np.ndarray  # (n_qubits, n_places)
    v: np.ndarray  # (n_qubits, n_places)
    a: np.ndarray  # (n_qubits,)
    order: np.ndarray  # (4, n_edges): a1 to a4
    join: np.ndarray  # (n_qubits,): e, which joins this interval to the last; empty in group 0

    def comparisons(self, graph: Graph) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For a1 to a4, the bits (a, left, right) of the condition a = [left > right]."""
        u_i, u_j = self.u[graph.first], self.u[graph.second]
        v_i, v_j = self.v[graph.first], self.v[graph.second]
        return zip(self.order, (u_i, v_i, u_i, u_j), (u_j, v_j, v_j, v_i), strict=True)


class BreakpointCode:
    """The bits that stand for restricted lines on a graph, their energy and their decoding."""

    def __init__(self, graph: Graph, n_slices: int, n_groups: int) -> None:
        self.graph = graph
        self.labels: list[tuple] = []
        lengths = np.diff(group_bounds(n_slices, n_groups)).tolist()
        self._groups = [self._lay_out(index, length) for index, length in enumerate(lengths)]

    def _lay_out(self, index: int, length: int) -> _Group:
        def allot(labels: list[tuple]) -> np.ndarray:
            self.labels += labels
            return np.arange(len(self.labels) - len(labels), len(self.labels))

        qubits, places = range(self.graph.n_qubits), range(length.bit_length())
        edges = list(zip(self.graph.first.tolist(), self.graph.second.tolist(), strict=True))
        u, v = (
            np.array([allot([(name, i, index, place) for place in places]) for i in qubits])
            for name in "uv"
        )
        a = allot([("a", i, index) for i in qubits])
        order = np.array([allot([(f"a{k}", *edge, index) for edge in edges]) for k in range(1, 5)])
        join = allot([("e", i, index) for i in qubits if index > 0])
        return _Group(length, 2 ** np.array(places), u, v, a, order, join)

    def energy(
        self, clamped: Clamped, offset: np.ndarray, penalty: float, kept: np.ndarray
    ) -> BinaryEnergy:
        """E4, with an offset per problem. Where not `kept` (4, n_problems, n_edges), a1..a4 = 0."""
        terms = Terms(clamped.n_problems, len(self.labels))
        kappa = -2 * clamped.log_kink_weight
        slope = (clamped.field + offset[:, None])[..., None]
        for group in self._groups:
            # Eq. 16 rewards kinks, and once per bit; they cost kappa, once.
            terms.add(kappa, group.a)
            for bits, sign in ((group.u, 1), (group.v, -1)):
                terms.add(penalty, bits)
                terms.add(sign * slope * group.place - penalty, bits, group.a[:, None])
            self._add_pairs(terms, group, clamped.coupling, kept)
            terms.add(penalty * (kept[2] & kept[3]), group.order[2], group.order[3])
        for before, after in zip(self._groups, self._groups[1:], strict=False):
            # In place of Eq. 22: e (K d - kappa), where d counts the bits that forbid a join.
            bits, wanted = _join_condition(before, after)
            terms.add(penalty * wanted.sum() - kappa, after.join)
            terms.add(np.where(wanted, -penalty, penalty), bits, after.join[:, None])
        return terms.total()

    def _add_pairs(
        self, terms: Terms, group: _Group, coupling: np.ndarray, kept: np.ndarray
    ) -> None:
        scaled = coupling[..., None] * group.place
        for k, (a, left, right) in enumerate(group.comparisons(self.graph)):
            for bits, signed in ((left, scaled), (right, -scaled)):
                if k < 2:
                    terms.add(-signed / 2, bits)
                # The terms in a3 and a4 are twice those of Eq. 17.
                terms.add((signed if k < 2 else -signed) * kept[k, ..., None], bits, a[:, None])

    def decode(self, bits: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From reads (n_problems, n_reads, n_bits): which are valid, and flips (..., n, T - 1)."""
        broken, flips = [], []
        for group in self._groups:
            u, v = bits[..., group.u] @ group.place, bits[..., group.v] @ group.place
            # Eq. 19 omits a = [v > u], and that codes beyond the group's last slice are void.
            broken.append(np.where(bits[..., group.a], (v <= u) | (v > group.length), u + v > 0))
            for keep, (a, left, right) in zip(kept, group.comparisons(self.graph), strict=True):
                greater = bits[..., left] @ group.place > bits[..., right] @ group.place
                broken.append((bits[..., a] != greater) & keep[:, None])
            slices = np.arange(1, group.length + 1)
            flips.append((u[..., None] < slices) & (slices <= v[..., None]))
        for before, after in zip(self._groups, self._groups[1:], strict=False):
            condition, wanted = _join_condition(before, after)
            broken.append(bits[..., after.join] != (bits[..., condition] == wanted).all(-1))
        return ~np.any(np.concatenate(broken, -1), axis=-1), np.concatenate(flips, -1)


def _join_condition(before: _Group, after: _Group) -> tuple[np.ndarray, np.ndarray]:
    """Bits per line, and their values when both a = 1, v ends one group and u starts the next."""
    bits = np.column_stack([before.a, after.a, before.v, after.u])
    return bits, np.r_[1, 1, before.length & before.place, 0 * after.place] > 0


def breakpoint_energy(
    ising: TransverseIsing,
    clamp: ArrayLike,
    *,
    n_groups: int = 1,
    offset: float = 0.0,
    penalty: float = PENALTY,
) -> dimod.BinaryQuadraticModel:
    """The paper's auxiliary energy of one clamped machine: E3, or E4 with several groups.

    Slices 1 to T - 1 are cut into groups. In each, the world-line of a qubit either keeps its
    clamped value or is flipped between two break-points, on ``u < k <= v``. At ``offset=0`` the
    energy of a valid configuration is E2: minus the log of its path's weight, relative to the path
    with no flips. For N qubits of degree D and M groups there are O(N M (log T + D)) variables.

    Parameters
    ----------
    ising : TransverseIsing
        A single machine, with at least 2 slices.
    clamp : array-like of shape (n,)
        Slice 0 of each qubit, +1 or -1.
    n_groups : int, default=1
        M. Group m holds the slices above ``m (T - 1) // M``, up to the next such bound. More than
        T - 1 groups count as T - 1.
    offset : float, default=0
        c, a reward per flipped slice that steers a sampler towards ``v > u``.
    penalty : float, default=5
        K, the cost of a bit that contradicts ``a`` or ``e``.

    Returns
    -------
    dimod.BinaryQuadraticModel
        Over 0/1 variables, labelled as follows for qubits ``i < j`` with ``W[i, j] != 0`` and
        group ``m``. A configuration is valid when every one has the value described, and each
        line has ``u = v = 0`` or ``u < v <=`` the length of the group.

        - ``("u", i, m, p)`` and ``("v", i, m, p)``: the bit worth ``2**p`` in a break-point.
        - ``("a", i, m)``: whether ``v > u``.
        - ``("a1", i, j, m)`` to ``("a4", i, j, m)``: whether ``u_i > u_j``, ``v_i > v_j``,
          ``u_i > v_j`` and ``u_j > v_i``.
        - ``("e", i, m)``, for ``m > 0``: whether the line is flipped on both the last slice of
          group ``m - 1`` and the first of group ``m``.

    Notes
    -----
    Invalid configurations can have lower energies than any valid one, and beyond two or three
    qubits nearly all Boltzmann reads are invalid. The anchors of :class:`AuxSampler` avoid that.
    At ``gamma=0`` a pair of kinks costs 138 in place of infinity.

    Examples
    --------
    >>> from skhsn import TransverseIsing
    >>> from skhsn.samplers import breakpoint_energy
    >>> ising = TransverseIsing([1, -0.5], [[0, 0.5], [0.5, 0]], gamma=4, n_slices=4)
    >>> model = breakpoint_energy(ising, [1, -1])
    >>> model.num_variables
    14
    >>> flat = dict.fromkeys(model.variables, 0)
    >>> float(model.energy(flat))
    0.0
    """
    import dimod

    clamped = _single_problem(ising, clamp)
    code = BreakpointCode(clamped.graph, clamped.n_slices, check_count(n_groups, "n_groups"))
    graph, linear, quadratic = code.energy(
        clamped,
        np.array([check_number(offset, "offset")]),
        check_number(penalty, "penalty"),
        kept=np.ones((4, *clamped.coupling.shape), bool),
    )
    return dimod.BinaryQuadraticModel.from_numpy_vectors(
        linear[0],
        (graph.first, graph.second, quadratic[0]),
        0,
        dimod.BINARY,
        variable_order=code.labels,
    )


def _single_problem(ising: TransverseIsing, clamp: ArrayLike) -> Clamped:
    """Check one machine and its clamp, and keep only the pairs that are coupled."""
    if not isinstance(ising, TransverseIsing):
        raise TypeError(f"ising must be a TransverseIsing, got {type(ising).__name__}.")
    if ising.n_slices in (None, 1):
        raise ValueError(f"Break-points need n_slices of at least 2, got {ising.n_slices}.")
    shape, machine, spins = ising.align(clamp, "clamp")
    if shape:
        raise ValueError(
            f"ising and clamp must describe one problem, got a batch of shape {shape}."
        )
    if not spins.all():
        raise ValueError("clamp must fix every qubit to +1 or -1.")
    batch = ising.to_batch()
    coupled = batch.couplings[0] != 0
    graph = Graph(batch.n_qubits, batch.graph.first[coupled], batch.graph.second[coupled])
    batch = replace(batch, graph=graph, couplings=batch.couplings[:, coupled])
    return Clamped.from_problems(batch, Problems(machine, spins, np.ones(1)))
