"""Coupled lines of flips, one problem per SIMD lane, and the exact law of one line given the rest.

A line is unflipped beyond both of its ends, and is flipped on at most one interval per group of
sites. That makes it a Markov chain on three states: before, inside and after the group's interval.
"""

from typing import NamedTuple

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn._numerics.lanes import (
    LANES,
    Vector,
    empty_lanes,
    exp,
    item,
    load,
    log,
    maximum,
    store,
    to_lanes,
    uniform,
    where,
    zeros,
)
from skhsn.samplers.auxiliary.paths import Clamped, group_bounds

IMPOSSIBLE = -1e30  # the log-weight of pins that no line satisfies
_TINY = 1e-37  # turns 0 / 0 into 0

# Rows of a scratch array, by site: its field; its pin (+1 flipped, -1 not, 0 free); and its chance
# of being flipped if the line may enter an interval there, or if it is already inside one.
FIELD, PIN, ENTER, STAY = range(4)


class Lines(NamedTuple):
    """A model of flips f, whose state is held as the deviation d = f - centre.

    A state weighs exp(sum field f + sum_k strength_k sum_{i<j} coupling_ij d_ik d_jk), times `kink`
    for every bond at which a line changes. The caller gives the strengths.
    """

    field: np.ndarray  # (n_blocks, n_qubits, n_sites, LANES)
    centre: np.ndarray  # like field
    kink: np.ndarray  # (n_blocks, n_qubits, n_sites + 1, LANES); bond k leads into site k
    opens: np.ndarray  # (n_sites,) bool: whether a group starts at the site
    coupling: np.ndarray  # (n_blocks, n_edges, LANES)
    start: np.ndarray  # this and the next two are the graph's adjacency
    neighbour: np.ndarray
    edge: np.ndarray
    first: np.ndarray
    second: np.ndarray

    @classmethod
    def from_clamped(cls, clamped: Clamped, n_groups: int | None, rows: np.ndarray) -> "Lines":
        """The true model of slices 1..T-1 at strength 1. Lane l holds problem `rows[l]`."""
        graph, n_sites = clamped.graph, clamped.n_slices - 1
        field = to_lanes(clamped.field, rows)[:, :, None].repeat(n_sites, axis=2)
        kink = to_lanes(clamped.kink_weight, rows)[:, :, None].repeat(n_sites + 1, axis=2)
        opens = np.zeros(n_sites, bool)
        opens[group_bounds(clamped.n_slices, n_groups)[:-1]] = True
        coupling = to_lanes(clamped.coupling, rows)
        links = (*graph.adjacency, graph.first, graph.second)
        return cls(field, np.full_like(field, 0.5), kink, opens, coupling, *links)

    def scratch(self) -> np.ndarray:
        """Room for the work on one line, with no pins."""
        scratch = empty_lanes(len(self.opens), 4)
        scratch[:] = 0
        return scratch

    def recentred(self) -> "Lines":
        """The same model about its mean field, where the lines are nearly independent."""
        scratch, deviation = self.scratch(), -self.centre
        relax(self, deviation, deviation, 6, scratch)
        # A ferromagnet has a second, mirrored solution. Centring on one makes reads of the other
        # rare and their weights huge; midway, both stay in view.
        mirrored = 1 - 2 * self.centre - deviation
        relax(self, mirrored, mirrored, 6, scratch)
        deviation = (deviation + mirrored) / 2
        field = np.empty_like(self.field)
        _local_fields(self, deviation, field, scratch)
        # A line that cannot flip now has d = 0. Uncoupled, it cannot be pulled into a vain read.
        moves = self.kink[:, :, 0] > 0
        coupling = self.coupling * (moves.take(self.first, 1) & moves.take(self.second, 1))
        return self._replace(field=field, centre=self.centre + deviation, coupling=coupling)


def sites_to_lanes(values: np.ndarray) -> np.ndarray:
    """An array (n_rows, ...) as float32 (n_blocks, ..., LANES)."""
    flat = to_lanes(values.reshape(len(values), -1).astype(np.float64))
    return flat.reshape(len(flat), *values.shape[1:], LANES)


@inline
def gather_fields(
    lines: Lines,
    block: int,
    qubit: int,
    deviation: np.ndarray,
    origin: int,
    strengths: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Set the fields on one line from the others, whose deviations start at row `origin`."""
    _, n_qubits, n_sites, _ = lines.field.shape
    couplings = block * lines.coupling.shape[1]
    for k in range(n_sites):
        field = load(lines.field, (block * n_qubits + qubit) * n_sites + k)
        if item(strengths, k) != 0:
            pull = zeros()
            for slot in range(item(lines.start, qubit), item(lines.start, qubit + 1)):
                other = load(deviation, origin + item(lines.neighbour, slot) * n_sites + k)
                pull += load(lines.coupling, couplings + item(lines.edge, slot)) * other
            field += item(strengths, k) * pull
        store(scratch, 4 * k + FIELD, field)


@inline
def filter_line(lines: Lines, line: int, scratch: np.ndarray, pinned: bool) -> Vector:
    """Turn fields into chances. If `pinned`, obey the pins and return the line's log-weight."""
    n_sites = len(lines.opens)
    bonds = line * (n_sites + 1)
    # The weight of all later sites, given each state here.
    before = after = zeros() + 1.0
    inside = load(lines.kink, bonds + n_sites)
    log_scale = zeros()
    for k in range(n_sites - 1, -1, -1):
        t = load(lines.kink, bonds + k)
        # At t = 0 no flip can be reached, and a large field must not drown the flat line.
        inside *= where(t > 0.0, exp(load(scratch, 4 * k + FIELD)), 0.0)
        if pinned:
            pin = load(scratch, 4 * k + PIN)
            inside = where(pin < 0.0, 0.0, inside)
            before, after = where(pin > 0.0, 0.0, before), where(pin > 0.0, 0.0, after)
        opens = item(lines.opens, k)
        from_before = before + t * inside
        from_inside = inside + t * (before if opens else after)
        store(scratch, 4 * k + ENTER, t * inside / (from_before + _TINY))
        store(scratch, 4 * k + STAY, inside / (from_inside + _TINY))
        scale = maximum(from_before, from_inside) + _TINY
        shrink = 1.0 / scale
        before, inside = from_before * shrink, from_inside * shrink
        after = before if opens else after * shrink
        if pinned:
            log_scale += log(scale)
    return where(before > 0.0, log_scale + log(before), IMPOSSIBLE) if pinned else log_scale


@inline
def follow_line(
    lines: Lines,
    line: int,
    scratch: np.ndarray,
    state: np.ndarray | None,
    block: int,
    deviation: np.ndarray,
    origin: int,
) -> None:
    """Write a draw of a filtered line from row `origin`; or its mean, with no generator `state`."""
    n_sites = len(lines.opens)
    inside = after = zeros()
    for k in range(n_sites):
        opens, stay = item(lines.opens, k), load(scratch, 4 * k + STAY)
        before = 1.0 - inside if opens else 1.0 - inside - after
        flipped = before * load(scratch, 4 * k + ENTER) + inside * stay
        if state is not None:
            flipped = stay = where(uniform(state, block) < flipped, 1.0, 0.0)
        after = zeros() if opens else after + inside * (1.0 - stay)
        inside = flipped
        store(deviation, origin + k, flipped - load(lines.centre, line * n_sites + k))


@inline
def sweep(
    lines: Lines,
    block: int,
    deviation: np.ndarray,
    strengths: np.ndarray,
    state: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Redraw every line of one block's `deviation` in turn, by heat bath."""
    _, n_qubits, n_sites, _ = lines.field.shape
    for qubit in range(n_qubits):
        line = block * n_qubits + qubit
        gather_fields(lines, block, qubit, deviation, 0, strengths, scratch)
        filter_line(lines, line, scratch, False)
        follow_line(lines, line, scratch, state, block, deviation, qubit * n_sites)


@inline
def interaction(lines: Lines, block: int, deviation: np.ndarray, strengths: np.ndarray) -> Vector:
    """The couplings' part of the log-weight of one block's `deviation`."""
    n_edges, n_sites = len(lines.first), len(lines.opens)
    total = zeros()
    for edge in range(n_edges):
        first, second = item(lines.first, edge) * n_sites, item(lines.second, edge) * n_sites
        overlap = zeros()
        for k in range(n_sites):
            overlap += item(strengths, k) * load(deviation, first + k) * load(deviation, second + k)
        total += load(lines.coupling, block * n_edges + edge) * overlap
    return total


@kernel
def relax(
    lines: Lines, deviation: np.ndarray, means: np.ndarray, n_sweeps: int, scratch: np.ndarray
) -> None:
    """Fill `means` with each line's mean deviation given the others. In place, it is mean field."""
    n_blocks, n_qubits, n_sites, _ = lines.field.shape
    full = np.ones(n_sites, np.float32)
    for block in range(n_blocks):
        for step in range(n_sweeps * n_qubits):
            qubit = step % n_qubits
            line = block * n_qubits + qubit
            gather_fields(lines, block, qubit, deviation, block * n_qubits * n_sites, full, scratch)
            filter_line(lines, line, scratch, False)
            follow_line(lines, line, scratch, None, block, means, line * n_sites)


@kernel
def _local_fields(
    lines: Lines, deviation: np.ndarray, fields: np.ndarray, scratch: np.ndarray
) -> None:
    n_blocks, n_qubits, n_sites, _ = lines.field.shape
    full = np.ones(n_sites, np.float32)
    for block in range(n_blocks):
        origin = block * n_qubits * n_sites
        for qubit in range(n_qubits):
            gather_fields(lines, block, qubit, deviation, origin, full, scratch)
            for k in range(n_sites):
                store(fields, origin + qubit * n_sites + k, load(scratch, 4 * k + FIELD))
