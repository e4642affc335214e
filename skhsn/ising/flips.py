"""Moves that flip several whole world-lines at once, where single lines cannot move.

A flip keeps every kink, and but for the flip of all lines it takes only lines that have none. So it
needs nothing of a path but each line's time average, and serves slices and continuous time alike.

`work` has WORK_ROWS stretches of n_qubits rows. The caller fills AVERAGE, and then applies SIGN.
"""

import numpy as np

from skhsn._numerics.compile import inline
from skhsn._numerics.lanes import (
    Generator,
    Vector,
    absolute,
    any_lane,
    exp,
    item,
    load,
    next_uniform,
    store,
    uniform,
    where,
    zeros,
)
from skhsn.ising.blocks import Links, coupling_at, forked, mean_field, neighbour_sum, site

# _FLAT is the spin of a line that may flip, else 0. _BASE is its field at strength 0, and _EXTRA
# what full strength adds to that.
AVERAGE, SIGN, _FLAT, _BASE, _EXTRA, _MASKED, WORK_ROWS = range(7)
_MAX_JUMPS = 4  # per transition, and one per well up to that; each costs a classical sweep
STRONG_COUPLING = 0.4  # a weaker pair mixes by single flips; less tries more moves in vain

# Set m has the qubits member[start[m]:start[m + 1]]. The links list the couplings inside each set,
# with the two ends of each as neighbour[2 slot] and neighbour[2 slot + 1]. Last come the wells.
Flips = tuple[np.ndarray, np.ndarray, Links, np.ndarray]


@inline
def _flip(links: Links, block: int, qubit: int, flips: Vector, work: np.ndarray, n: int) -> None:
    start, neighbour = links[0], links[1]
    change = where(flips, -2.0 * load(work, _FLAT * n + qubit), 0.0)
    sign = 1.0 - absolute(change)
    for stretch in (AVERAGE, SIGN, _FLAT):
        store(work, stretch * n + qubit, sign * load(work, stretch * n + qubit))
    for slot in range(np.int64(item(start, qubit)), np.int64(item(start, qubit + 1))):
        row = _EXTRA * n + item(neighbour, slot)
        store(work, row, load(work, row) + coupling_at(links, block, slot) * change)


@inline
def _flip_sets(
    links: Links,
    flips: Flips,
    generator: Generator,
    block: int,
    strength: float,
    backward: bool,
    work: np.ndarray,
    n: int,
) -> Vector:
    """A heat-bath flip of each set in turn. Returns the change in V."""
    start, member, inner, _ = flips
    n_sets, change = len(start) - 1, zeros()
    for step in range(n_sets):
        m = n_sets - 1 - step if backward else step
        draw, generator = next_uniform(generator)  # even if unused, so that lanes stay independent
        first_link = np.int64(item(inner[0], m))
        is_tried = absolute(coupling_at(inner, block, first_link)) > STRONG_COUPLING
        if not any_lane(is_tried):
            continue
        base = extra = within = zeros()
        members = range(np.int64(item(start, m)), np.int64(item(start, m + 1)))
        for at in members:
            spin = load(work, _FLAT * n + item(member, at))
            base += spin * load(work, _BASE * n + item(member, at))
            extra += spin * load(work, _EXTRA * n + item(member, at))
        for slot in range(first_link, np.int64(item(inner[0], m + 1))):
            one = load(work, _FLAT * n + item(inner[1], 2 * slot))
            other = load(work, _FLAT * n + item(inner[1], 2 * slot + 1))
            within += coupling_at(inner, block, slot) * one * other
        extra -= 2.0 * within
        accepted = (draw * (1.0 + exp(2.0 * (base + strength * extra))) < 1.0) & is_tried
        if any_lane(accepted):
            change -= where(accepted, 2.0 * extra, 0.0)
            for at in members:
                _flip(links, block, np.int64(item(member, at)), accepted, work, n)
    return change


@inline
def _nearest_well(wells: np.ndarray, work: np.ndarray, times_flipped: float) -> Vector:
    """The well that the flat lines overlap most: as they are, or once the masked ones flip."""
    n_wells, n = wells.shape
    nearest, best = zeros(), zeros() - 1e30
    for well in range(n_wells):
        overlap = zeros()
        for qubit in range(n):
            masked = load(work, _MASKED * n + qubit)
            spin = load(work, _FLAT * n + qubit) - (2.0 * times_flipped) * masked
            overlap += item(wells, well * n + qubit) * spin
        nearest, best = where(overlap > best, well, nearest), where(overlap > best, overlap, best)
    return nearest


@inline
def _jump(
    links: Links,
    wells: np.ndarray,
    draws: tuple[Vector, Vector],
    block: int,
    strength: float,
    work: np.ndarray,
) -> Vector:
    """Propose another well, by flipping the lines in which it differs from the nearest one.

    The move is its own reverse if it lands nearest to that well, and is refused otherwise. Returns
    the change in V.
    """
    n_wells, n = wells.shape
    origin = _nearest_well(wells, work, 0.0)
    target = (draws[0] * (n_wells - 1) - 0.5 + 12582912.0) - 12582912.0  # rounds down
    target = where(target < origin, target, target + 1.0)
    for qubit in range(n):
        here = there = zeros()
        for well in range(n_wells):
            here = where(origin == well, item(wells, well * n + qubit), here)
            there = where(target == well, item(wells, well * n + qubit), there)
        store(work, _MASKED * n + qubit, where(here == there, 0.0, load(work, _FLAT * n + qubit)))
    base = extra = zeros()
    for qubit in range(n):
        spin = load(work, _MASKED * n + qubit)
        within = neighbour_sum(links, block, qubit, work, _MASKED * n)
        base += spin * load(work, _BASE * n + qubit)
        extra += spin * (load(work, _EXTRA * n + qubit) - within)
    accepted = draws[1] * exp(2.0 * (base + strength * extra)) < 1.0
    accepted = accepted & (_nearest_well(wells, work, 1.0) == target)
    for qubit in range(n):
        is_flipped = accepted & (absolute(load(work, _MASKED * n + qubit)) > 0.0)
        if any_lane(is_flipped):
            _flip(links, block, qubit, is_flipped, work, n)
    return where(accepted, -2.0 * extra, 0.0)


@inline
def _flip_all(
    sites: np.ndarray,
    means: np.ndarray,
    state: np.ndarray,
    block: int,
    strength: float,
    work: np.ndarray,
) -> Vector:
    """Heat-bath flip of every line of the unclamped chains, which frees a ferromagnet."""
    n = sites.shape[2]
    aligned = on_centre = n_clamped = zeros()
    for qubit in range(n):
        b, _, clamp = site(sites, block, qubit)
        aligned += b * load(work, AVERAGE * n + qubit)
        on_centre += mean_field(means, block, qubit) * load(work, AVERAGE * n + qubit)
        n_clamped += clamp * clamp
    odds_against = exp(2.0 * (aligned + (1.0 - strength) * on_centre))
    flips = (uniform(state, block) * (1.0 + odds_against) < 1.0) & (n_clamped == 0.0)
    sign = where(flips, -1.0, 1.0)
    for row in range((SIGN + 1) * n):
        store(work, row, sign * load(work, row))
    return (1.0 - sign) * on_centre


@inline
def _flip_some(
    sites: np.ndarray,
    links: Links,
    means: np.ndarray,
    flips: Flips,
    state: np.ndarray,
    block: int,
    strength: float,
    backward: bool,
    work: np.ndarray,
) -> Vector:
    n, wells, generator = sites.shape[2], flips[3], forked(state, block)
    jumps, n_free = forked(state, block), zeros()
    for qubit in range(n):
        n_free += where(site(sites, block, qubit)[2] == 0.0, 1.0, 0.0)
    if not any_lane(n_free > 0.0):
        return zeros()
    for qubit in range(n):
        b, _, clamp = site(sites, block, qubit)
        average, centre_field = load(work, AVERAGE * n + qubit), mean_field(means, block, qubit)
        may_flip = (absolute(average) > 0.999999) & (clamp == 0.0)
        store(work, _FLAT * n + qubit, where(may_flip, where(average > 0.0, 1.0, -1.0), 0.0))
        store(work, _BASE * n + qubit, b + centre_field)
        field = neighbour_sum(links, block, qubit, work, AVERAGE * n)
        store(work, _EXTRA * n + qubit, field - centre_field)
        store(work, _MASKED * n + qubit, 0.0)
    change = zeros()
    for turn in range(2):
        if (turn == 0) != backward:
            change += _flip_sets(links, flips, generator, block, strength, backward, work, n)
        elif len(wells) > 1:
            for _ in range(min(len(wells), _MAX_JUMPS)):
                choice, jumps = next_uniform(jumps)
                chance, jumps = next_uniform(jumps)
                change += _jump(links, wells, (choice, chance), block, strength, work)
    return change


@inline
def flip_lines(
    sites: np.ndarray,
    links: Links,
    means: np.ndarray,
    flips: Flips,
    state: np.ndarray,
    block: int,
    strength: float,
    backward: bool,
    work: np.ndarray,
) -> Vector:
    """Try every flip once, in an order that `backward` reverses. Returns the change in V."""
    n = sites.shape[2]
    for qubit in range(n):
        store(work, SIGN * n + qubit, 1.0)
    change = zeros()
    for turn in range(2):
        if (turn == 0) == backward:
            change += _flip_all(sites, means, state, block, strength, work)
        elif len(flips[1]) or len(flips[3]) > 1:
            change += _flip_some(sites, links, means, flips, state, block, strength, backward, work)
    return change
