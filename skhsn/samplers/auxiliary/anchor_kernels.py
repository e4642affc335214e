"""The compiled steps of the anchor construction. A lane makes a series of independent reads.

`anchors` lists the anchors' sites. `reads` is (_, n_reads, n_qubits, n_anchors, LANES), 1
where a line is flipped at an anchor. `gains` is (n_blocks, n_qubits, n_anchors, 2, LANES): what a
line's log-weight gains from each flipped anchor, and then if the anchor before is flipped too.
`due` is the range of reads to make in this call, counted across blocks.
"""

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn._numerics.lanes import (
    Vector,
    absolute,
    exp,
    item,
    load,
    maximum,
    store,
    uniform,
    where,
    zeros,
)
from skhsn.samplers.auxiliary.lines import (
    FIELD,
    IMPOSSIBLE,
    PIN,
    Lines,
    filter_line,
    follow_line,
    interaction,
    sweep,
)

# A tally's rows: the largest log-weight so far, the number of accepted reads, and sums of weights
# relative to that largest: squared, plain, and times each of the `Counts`.
PEAK, ACCEPTED, SQUARES, TOTAL, COUNTS = range(5)


@inline
def _copy_fields(lines: Lines, line: int, scratch: np.ndarray) -> None:
    n_sites = len(lines.opens)
    for k in range(n_sites):
        store(scratch, 4 * k + FIELD, load(lines.field, line * n_sites + k))


@inline
def _flips(lines: Lines, block: int, deviation: np.ndarray, row: int) -> Vector:
    """The 0 or 1 that a row of one block's `deviation` stands for."""
    centre = load(lines.centre, block * lines.centre.shape[1] * len(lines.opens) + row)
    return where(load(deviation, row) + centre > 0.5, 1.0, 0.0)


@kernel
def weigh_patterns(
    lines: Lines, anchors: np.ndarray, patterns: np.ndarray, out: np.ndarray, scratch: np.ndarray
) -> None:
    """out[block, qubit, p]: the log-weight of an uncoupled line with its anchors at patterns[p]."""
    for line in range(out.shape[0] * out.shape[1]):
        _copy_fields(lines, line, scratch)
        for pattern in range(len(patterns)):
            for a in range(len(anchors)):
                store(scratch, 4 * anchors[a] + PIN, patterns[pattern, a])
            store(out, line * len(patterns) + pattern, filter_line(lines, line, scratch, True))


@inline
def _mirror(
    lines: Lines,
    block: int,
    deviation: np.ndarray,
    mirrored: np.ndarray,
    strengths: np.ndarray,
    state: np.ndarray,
) -> None:
    """Heat-bath flip of every bit, which frees a ferromagnet. The end bonds must weigh 1."""
    _, n_qubits, n_sites, _ = lines.field.shape
    gain = forbidden = zeros()
    for qubit in range(n_qubits):
        inside = after = zeros()
        for k in range(n_sites):
            row = qubit * n_sites + k
            flipped = 1.0 - _flips(lines, block, deviation, row)
            after = zeros() if item(lines.opens, k) else after + inside * (1.0 - flipped)
            inside = flipped
            forbidden += after * flipped
            gain += load(lines.field, block * n_qubits * n_sites + row) * (2.0 * flipped - 1.0)
            store(mirrored, row, load(deviation, row) + (2.0 * flipped - 1.0))
    gain += interaction(lines, block, mirrored, strengths)
    gain -= interaction(lines, block, deviation, strengths)
    accept = (uniform(state, block) * (1.0 + exp(0.0 - gain)) < 1.0) & (forbidden == 0.0)
    for row in range(n_qubits * n_sites):
        store(deviation, row, where(accept, load(mirrored, row), load(deviation, row)))


@kernel
def read_anchors(
    lines: Lines,
    schedule: np.ndarray,
    rise: np.ndarray,
    state: np.ndarray,
    reads: np.ndarray,
    log_weights: np.ndarray,
    work: np.ndarray,
    scratch: np.ndarray,
    due: tuple[int, int],
) -> None:
    """Anneal the anchors' own `lines` through rows of strengths that climb from 0 by `rise`."""
    _, n_reads, n_qubits, n_anchors, _ = reads.shape
    deviation, mirrored, size = work[0], work[1], n_qubits * n_anchors
    for read in range(due[0], due[1]):
        block = read // n_reads
        log_weight = zeros()
        for step in range(len(schedule)):
            strengths = schedule[step]
            if step:
                log_weight += interaction(lines, block, deviation, rise)
            sweep(lines, block, deviation, strengths, state, scratch)
            if step and step % 2 == 0:
                _mirror(lines, block, deviation, mirrored, strengths, state)
        store(log_weights, read, log_weight)
        for row in range(size):
            store(reads, read * size + row, _flips(lines, block, deviation, row))


@inline
def _fill_in(
    lines: Lines,
    block: int,
    anchors: np.ndarray,
    gains: np.ndarray,
    reads: np.ndarray,
    read: int,
    deviation: np.ndarray,
    state: np.ndarray,
    scratch: np.ndarray,
) -> Vector:
    """Draw the lines through a read's anchors, and return the log-weight that `gains` missed.

    With a single group or with no restriction that is a constant, or else `IMPOSSIBLE`.
    """
    _, n_qubits, n_sites, _ = lines.field.shape
    n_anchors = len(anchors)
    missed = zeros()
    for qubit in range(n_qubits):
        line = block * n_qubits + qubit
        previous = assumed = zeros()
        for a in range(n_anchors):
            flipped = load(reads, (read * n_qubits + qubit) * n_anchors + a)
            store(scratch, 4 * item(anchors, a) + PIN, 2.0 * flipped - 1.0)
            row = 2 * (line * n_anchors + a)
            assumed += flipped * (load(gains, row) + previous * load(gains, row + 1))
            previous = flipped
        _copy_fields(lines, line, scratch)
        missed += filter_line(lines, line, scratch, True) - assumed
        follow_line(lines, line, scratch, state, block, deviation, qubit * n_sites)
    return missed


@inline
def _accumulate(tallies: np.ndarray, row: int, shrink: Vector, value: Vector) -> None:
    store(tallies, row, load(tallies, row) * shrink + value)


@inline
def _tally(
    lines: Lines, block: int, flips: np.ndarray, log_weight: Vector, tallies: np.ndarray
) -> None:
    _, n_qubits, n_sites, _ = lines.field.shape
    origin, n_edges = block * tallies.shape[1], len(lines.first)
    accepted = log_weight > IMPOSSIBLE / 2
    old_peak = load(tallies, origin + PEAK)
    peak = maximum(old_peak, log_weight)
    shrink, weight = exp(old_peak - peak), where(accepted, exp(log_weight - peak), 0.0)
    store(tallies, origin + PEAK, peak)
    store(tallies, origin + ACCEPTED, load(tallies, origin + ACCEPTED) + where(accepted, 1.0, 0.0))
    _accumulate(tallies, origin + SQUARES, shrink * shrink, weight * weight)
    _accumulate(tallies, origin + TOTAL, shrink, weight)
    origin += COUNTS
    for qubit in range(n_qubits):
        previous = flipped = kinks = zeros()
        for k in range(n_sites):
            flip = load(flips, qubit * n_sites + k)
            flipped += flip
            kinks += absolute(flip - previous)
            previous = flip
        _accumulate(tallies, origin + qubit, shrink, weight * flipped)
        _accumulate(
            tallies, origin + n_qubits + n_edges + qubit, shrink, weight * (kinks + previous)
        )
    for edge in range(n_edges):
        first, second = item(lines.first, edge) * n_sites, item(lines.second, edge) * n_sites
        split = zeros()
        for k in range(n_sites):
            split += absolute(load(flips, first + k) - load(flips, second + k))
        _accumulate(tallies, origin + n_qubits + edge, shrink, weight * split)


@kernel
def bridge(
    lines: Lines,
    anchors: np.ndarray,
    gains: np.ndarray,
    reads: np.ndarray,
    log_weights: np.ndarray,
    schedule: np.ndarray,
    rise: np.ndarray,
    state: np.ndarray,
    tallies: np.ndarray,
    deviation: np.ndarray,
    scratch: np.ndarray,
    due: tuple[int, int],
) -> None:
    """Complete each read, anneal it to the true model and add it to its lane's tally.

    Each row of strengths in `schedule` is `rise` above the last. With no rows, one rise is left.
    """
    _, n_reads, n_qubits, _, _ = reads.shape
    for read in range(due[0], due[1]):
        block = read // n_reads
        log_weight = _fill_in(lines, block, anchors, gains, reads, read, deviation, state, scratch)
        log_weight += load(log_weights, read)
        for step in range(max(len(schedule), 1)):
            log_weight += interaction(lines, block, deviation, rise)
            if len(schedule):
                sweep(lines, block, deviation, schedule[step], state, scratch)
        for row in range(n_qubits * len(lines.opens)):
            store(deviation, row, _flips(lines, block, deviation, row))
        _tally(lines, block, deviation, log_weight, tallies)
