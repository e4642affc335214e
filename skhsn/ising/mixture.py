"""The probability of a clamp under a mixture of many machines, from chains in a few of them.

A classical energy is linear in a machine's parameters, so one matrix product tells roughly how well
every machine suits every clamp. That pilot picks the machines to anneal, and importance weights
undo the choice: a poor pilot adds noise, but no bias.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skhsn._numerics import noise
from skhsn._numerics.compile import kernel
from skhsn._numerics.logs import log_sum_exp, normalise
from skhsn.ising.estimates import Annealer, Runs, Statistic, Steps, free_share

_FEW_MACHINES = 64  # each of so few gets a chain of its own, unless its share is negligible
_NEGLIGIBLE_SHARE = 1 / 256
# Powers below 1 widen a pilot that is too sure: they cost noise where it is right.
_TRUST_IN_BALLS = 0.85
_TRUST_IN_MARGINALS = 0.4
_CANDIDATES_PER_CHAIN = 4
_SURE_FRACTION = 1 / 4  # of one chain's share; to resample heavier weights would add noise
_SIFTED_STEPS = 4  # a longer anneal is worth sifting its machines by their mean field first
_PROBED_ROWS, _PROBING_STEPS = 64, 8
_NEVER = -1e30
_GOLDEN = (5**0.5 - 1) / 2


class Picks(NamedTuple):
    """Entries of a table, in order of row. Summing `factor` times their values is unbiased for the
    sum of the row."""

    row: np.ndarray
    column: np.ndarray
    factor: np.ndarray


def pick(share: np.ndarray, count: int, heavy_share: float, uniform: np.ndarray) -> Picks:
    """About `count` entries of each row of shares. Those above `heavy_share` are sure to be among
    them, and the others are drawn one from each stratum of neighbouring columns."""
    most = count + min(share.shape[1], int(1 / heavy_share)) + 2
    index, factor = np.empty((2, len(share) * most), np.int64), np.empty(len(share) * most)
    size = _pick(np.ascontiguousarray(share), count, heavy_share, uniform, index, factor)
    return Picks(index[0, :size], index[1, :size], factor[:size])


class Mixture:
    """The machines of an annealer, with estimates of their log Z."""

    def __init__(self, annealer: Annealer, log_partition: np.ndarray) -> None:
        self.annealer, self.log_partition = annealer, log_partition
        self.ising = ising = annealer.factory.ising
        runs = Runs.free(ising, np.arange(ising.n_machines), np.ones(ising.n_machines, np.uint64))
        self.centres = annealer.centres(runs).astype(np.float64).clip(-0.9999, 0.9999)
        self.correlation = log_partition - annealer.log_mean_field_trace(runs)
        # What the transverse field adds to the log-trace of a typical state, by perturbation.
        fields = np.arctanh(self.centres)
        energy = np.hypot(fields, ising.gamma * (ising.n_slices != 1))
        gain = np.logaddexp(energy, -energy) - np.logaddexp(fields, -fields)
        self.offset = gain.sum(axis=1) - log_partition

    def log_prob(
        self, clamp: np.ndarray, seeds: np.ndarray, log_prior: np.ndarray, count: int, radius: int
    ) -> np.ndarray:
        """Of shape (V, M), as `log_prior` is. Their mean under the prior is unbiased for complete
        clamps with `count` chains each."""
        pilot = self._classical(clamp)
        if self.ising.n_slices == 1 and not radius:
            return pilot + self._shared_energy(clamp)[:, None]
        if radius:
            pilot *= self._trust(radius)
        pilot += log_prior
        log_total, share = normalise(pilot, 1)
        picks = self._pick(share, count, seeds)
        logs = self._log_terms(clamp, seeds, log_prior, picks, radius)
        # The pilot is close, so the light machines keep its proportions and share one correction.
        each = share[picks.row, picks.column]
        is_light = each <= self._heavy_share(count)
        light_mass = np.bincount(picks.row, is_light * each * picks.factor, len(clamp))
        correction = _log_sums(picks.row[is_light], logs[is_light], len(clamp))
        pilot += (correction - np.log(np.maximum(light_mass, 1e-300)) - log_total)[:, None]
        _put_sums(pilot, picks.row[~is_light], picks.column[~is_light], logs[~is_light])
        pilot -= log_prior
        return pilot

    def log_marginal(
        self, clamp: np.ndarray, seeds: np.ndarray, log_prior: np.ndarray, count: int, radius: int
    ) -> np.ndarray:
        """As `log_prob`, for partial clamps. Machines that get no chain count as zero."""
        share = self._marginal_pilot(clamp, seeds, log_prior, radius)
        sifted = np.flatnonzero(self.annealer.steps.under(clamp) > _SIFTED_STEPS)
        if len(sifted) and self.ising.n_machines > 1:
            own = clamp[sifted], noise.salted(seeds[sifted], 1), log_prior[sifted]
            candidates = self._sift(*own, share[sifted], count)
            share[sifted] = normalise(candidates[1], 1)[1]
        picks = self._pick(share, count, seeds)
        logs = self._log_terms(clamp, seeds, log_prior, picks, radius)
        result = np.full(share.shape, _NEVER)
        _put_sums(result, picks.row, picks.column, logs)
        if len(sifted) and self.ising.n_machines > 1:
            result[sifted] += candidates[0]
        return result - log_prior

    def expectation(
        self,
        drawer: Annealer,
        clamp: np.ndarray,
        seeds: np.ndarray,
        weight: np.ndarray,
        count: int,
        statistic: Statistic,
    ) -> np.ndarray:
        """The mean of a statistic under each clamp, over the machines with `weight`, (V, M)."""
        share = weight / weight.sum(axis=1, keepdims=True)
        uniform = noise.uniforms(noise.salted(seeds, 2), 1)[:, 0]
        picks = pick(share, count, _SURE_FRACTION / count, uniform)
        runs = _runs(clamp, noise.salted(seeds, 3), picks)
        return drawer.expectation(runs, picks.row, picks.factor * share[picks[:2]], statistic)

    def variance(self, count: int) -> float:
        """Of `log_prob`'s log-mean over the machines, for rows that they would draw."""
        ising, seeds = self.ising, noise.spawn(np.arange(3, dtype=np.uint64), _PROBED_ROWS)
        machine = np.arange(_PROBED_ROWS) * ising.n_machines // _PROBED_ROWS
        hasty = Annealer(self.annealer.factory, Steps(_PROBING_STEPS, 0))
        rows = np.tile(hasty.draw(Runs.free(ising, machine, seeds[0])), (2, 1))
        flat = np.zeros((len(rows), ising.n_machines))
        totals = log_sum_exp(self.log_prob(rows, seeds[1:].ravel(), flat, count, 0), 1)
        return float(totals.reshape(2, -1).var(axis=0, ddof=1).mean())

    def _classical(self, spins: np.ndarray) -> np.ndarray:
        """Each machine's log-probability of these spins, less the energy of shared couplings."""
        spins, graph = spins.astype(np.float64), self.ising.graph
        logs = spins @ self.ising.b.T
        if not self.ising.shares_couplings:
            logs += (spins[:, graph.first] * spins[:, graph.second]) @ self.ising.couplings.T
        logs += self.offset
        return logs

    def _shared_energy(self, spins: np.ndarray) -> np.ndarray:
        if not self.ising.shares_couplings:
            return np.zeros(len(spins))
        return (spins @ self._upper_couplings * spins).sum(axis=1)

    @cached_property
    def _upper_couplings(self) -> np.ndarray:
        graph, couplings = self.ising.graph, self.ising.couplings[0]
        matrix = sparse.csr_array((couplings, (graph.first, graph.second)), (graph.n_qubits,) * 2)
        return matrix.toarray() if 16 * graph.n_edges > graph.n_qubits**2 else matrix

    @cached_property
    def _log_marginals(self) -> np.ndarray:
        return np.log(np.hstack([1 + self.centres, 1 - self.centres]) / 2).T

    def _marginal_pilot(
        self, clamp: np.ndarray, seeds: np.ndarray, log_prior: np.ndarray, radius: int
    ) -> np.ndarray:
        """The known spins as if independent, which suits a few of them, mixed with the classical
        pilot of the clamp as its best machine fills it in, which suits many."""
        known = 1 - free_share(clamp)[:, None]
        apart = np.hstack([clamp > 0, clamp < 0]).astype(np.float64) @ self._log_marginals
        apart = normalise(_TRUST_IN_MARGINALS * apart + log_prior, 1)[1]
        filled = self.annealer.centres(Runs(apart.argmax(axis=1), clamp, seeds))
        trust = known**1.5 * self._trust(radius)
        together = normalise(trust * self._classical(filled) + log_prior, 1)[1]
        return known * together + (1 - known) * apart

    def _sift(
        self,
        clamp: np.ndarray,
        seeds: np.ndarray,
        log_prior: np.ndarray,
        share: np.ndarray,
        count: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Tables of the log factors of some candidates, and of their log mean-field terms."""
        picks = self._pick(share, _CANDIDATES_PER_CHAIN * count, seeds)
        log_factor = np.full(share.shape, _NEVER)
        _put_sums(log_factor, picks.row, picks.column, np.log(picks.factor))
        row, machine = np.nonzero(log_factor > _NEVER)
        terms = log_factor.copy()
        terms[row, machine] += (
            self.annealer.log_mean_field_trace(Runs(machine, clamp[row], seeds[row]))
            + free_share(clamp)[row] ** 2 * self.correlation[machine]
            - self.log_partition[machine]
            + log_prior[row, machine]
        )
        return log_factor, terms

    def _trust(self, radius: int) -> float:
        """A ball forgives a machine its worst spins, and so tells less between machines."""
        return _TRUST_IN_BALLS * max(0.1, 1 - 2 * radius / self.ising.n_qubits) if radius else 1

    def _heavy_share(self, count: int) -> float:
        is_few = self.ising.n_machines <= _FEW_MACHINES
        return min(1 / count, _NEGLIGIBLE_SHARE if is_few else 1)

    def _pick(self, share: np.ndarray, count: int, seeds: np.ndarray) -> Picks:
        uniform = noise.uniforms(noise.salted(seeds, 0), 1)[:, 0]
        return pick(share, count, self._heavy_share(count), uniform)

    def _log_terms(
        self, clamp: np.ndarray, seeds: np.ndarray, log_prior: np.ndarray, picks: Picks, radius: int
    ) -> np.ndarray:
        row, machine, factor = picks
        traces = self.annealer.log_trace(_runs(clamp, seeds, picks), radius)
        return traces - self.log_partition[machine] + log_prior[row, machine] + np.log(factor)


def _runs(clamp: np.ndarray, seeds: np.ndarray, picks: Picks) -> Runs:
    row = picks.row
    rank = np.arange(len(row)) - row.searchsorted(np.arange(len(clamp)))[row]
    return Runs(picks.column, clamp[row], noise.nth(seeds[row], rank))


def _log_sums(group: np.ndarray, logs: np.ndarray, n_groups: int) -> np.ndarray:
    total = np.full((n_groups, 1), _NEVER)
    _put_sums(total, group, np.zeros_like(group), logs)
    return total[:, 0]


@kernel
def _put_sums(table: np.ndarray, row: np.ndarray, column: np.ndarray, logs: np.ndarray) -> None:
    """Set each of these cells to the log-sum of its entries, which are adjacent."""
    for k in range(len(row)):
        cell = row[k], column[k]
        goes_on = k > 0 and cell == (row[k - 1], column[k - 1])
        table[cell] = np.logaddexp(table[cell], logs[k]) if goes_on else logs[k]


@kernel
def _pick(
    shares: np.ndarray,
    count: int,
    heavy_share: float,
    uniform: np.ndarray,
    index: np.ndarray,
    factor: np.ndarray,
) -> int:
    size = 0
    for row in range(len(shares)):
        share, light_mass = shares[row], 0.0
        for column in range(len(share)):
            if share[column] <= heavy_share:
                light_mass += share[column]
                continue
            copies = max(1, int(count * share[column])) if share[column] <= 1 else 1
            index[0, size : size + copies], index[1, size : size + copies] = row, column
            factor[size : size + copies], size = 1 / copies, size + copies
            if not share[column] < 2:  # NaN, of which one is enough to show
                break
        if not light_mass > 1e-200:
            continue
        left = int(np.ceil(count * light_mass))
        spacing, offset = light_mass / left, uniform[row]
        ahead = spacing * offset
        for column in range(len(share)):
            if share[column] <= heavy_share:
                ahead -= share[column]
                while ahead < 0 and left:
                    index[0, size], index[1, size] = row, column
                    factor[size] = spacing / share[column]
                    later = (offset + _GOLDEN) % 1  # a fixed stride would resonate with a lattice
                    ahead += spacing * (1 + later - offset)
                    size, left, offset = size + 1, left - 1, later
    return size
