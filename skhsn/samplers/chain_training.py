"""The gradient of a training step, from chains that reach equilibrium in a few transitions.

Half of the free chains go on from the clamped ones. Where the model fits the data they are in
equilibrium already, but they never visit a false well far from the data. The other half persist
from step to step, each moving to the machine most like its last, and so have time to find one.
How many transitions both get is measured as training goes.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skhsn._numerics.compile import kernel
from skhsn._numerics.lanes import LANES, from_lanes
from skhsn.ising import IsingBatch, Moments, Problems
from skhsn.ising.batch import Family
from skhsn.ising.chains import Chains, schedule
from skhsn.ising.moves import Moves
from skhsn.ising.pieces import ChainFactory
from skhsn.ising.snapshots import Snapshot, contrast
from skhsn.samplers.populations import PopulationContext, Workload, sum_pieces

_CHAINS = 128  # per step at least, shared among the problems by weight; fewer are noisier
# A lone small machine, whose step costs little, gets more chains and sweeps as its fit goes on.
_SPARE_LINES, _STEPS_PER_CHAINS = 4096, 1000
_SPARE_UPDATES, _STEPS_PER_SWEEP = 128, 25
_MIN_SWEEPS, _MAX_SWEEPS = 2, 16  # trade the time of a step against its bias
# The sweeps are enough if their second half takes chains only this much further from their start.
_UNMIXED_SHARE = 0.06
_FEW_CHANGES = 0.2  # per chain; so few tell more of noise than of mixing
_REVIEW_EVERY = 8  # steps between choices of the moves and the sweeps, which cost about a sweep
_ADAPTATION = 0.2  # the most that the log of the sweeps changes in a review; more is noisier
_SWEEPS_AMONG_WELLS = 8  # with fewer, chains lag behind the odds of the wells, which then swing
_PERSISTENT_SHARE = 0.5
_NO_WELLS_QUBITS = 8  # the moves reach every state of so few; wells count fully from twice as many
_LIFETIME = 50  # mean steps of a persistent chain: long finds deep wells, and short near ones
_MATCHED_QUBITS = 16  # fields that tell machines apart; more cost time
_TALLIED_EDGES = 128  # beyond this, one matrix product is faster than a tally in the kernel
_SWEEPS_FROM_SCRATCH = 16  # for `moments`, which has no data to start from
_SWEEPS_FROM_A_ROW = 6  # for those of complete clamps, whose first draw is already close
_CACHES_PER_PIECE = 4  # a step has so few sweeps that set-up costs more than the cache saves
_THREADED_LINES = 8192  # a step with more is cut in two, so that threads can share it


@dataclass
class _History:
    """What the steps so far have left of one family of machines."""

    moves: Moves | None = None
    n_steps: int = 0
    n_sweeps: float = 3.0  # that the measured mixing calls for
    last_sweeps: int = 0
    kinks_per_line: float = 1.0
    spins: np.ndarray | None = None  # slice 0 of the persistent chains
    fields: np.ndarray | None = None  # b of the machines that they last ran


class _Outcome(NamedTuple):
    """What a piece of a step gives back."""

    machines: np.ndarray
    moments: Any
    spins: np.ndarray | None  # where the chains end, if any persist
    trail: list[np.ndarray]  # in a review, the `_state` before, amid and after the free sweeps


class TrainingChainContext(PopulationContext):
    def __init__(
        self,
        n_reads: int | None,
        n_sweeps: int | None,
        n_jobs: int | None,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(n_reads, n_sweeps, n_jobs, rng)
        self.histories: dict[Family, _History] = {}

    def contrast(self, ising: IsingBatch, problems: Problems) -> Moments:
        return self._step(ising, problems, clamped_sign=1)

    def free_moments(self, ising: IsingBatch, problems: Problems) -> Moments:
        return Moments(*(-part for part in self._step(ising, problems, clamped_sign=0)))

    def diagnostics(self) -> dict[str, float]:
        sweeps = [history.last_sweeps for history in self.histories.values()]
        return {"n_sweeps": float(max(sweeps))} if sweeps else {}

    def plan(self, factory: ChainFactory, problems: Problems) -> list[Workload]:
        n_reads = self._chain_counts(factory.ising, np.abs(problems.weight))
        n_sweeps = _SWEEPS_FROM_SCRATCH
        if problems.clamp.all():
            n_sweeps = 1 if factory.ising.n_slices == 1 else _SWEEPS_FROM_A_ROW
        return [Workload(np.arange(len(n_reads)), n_reads, self.n_sweeps or n_sweeps)]

    def _chain_counts(self, ising: IsingBatch, weight: np.ndarray, n_steps: int = 0) -> np.ndarray:
        if self.n_reads:
            return np.full(len(weight), self.n_reads)
        most = _CHAINS * min(4, 2 + n_steps / _STEPS_PER_CHAINS)
        total = np.clip(_SPARE_LINES / (ising.n_qubits * ising.n_machines), _CHAINS, most)
        return np.maximum(1, (weight * (total / weight.sum()) + 0.01).astype(int))

    def _step(self, ising: IsingBatch, problems: Problems, clamped_sign: int) -> Moments:
        if ising.family:
            history = self.histories.setdefault(ising.family, _History())
        else:
            family = Family(ising.shares_couplings, shares_fields=ising.n_machines == 1)
            ising, history = replace(ising, family=family), _History(n_sweeps=_MAX_SWEEPS)
        is_review = history.n_steps % _REVIEW_EVERY == 0
        factory = ChainFactory(ising, None if is_review else history.moves)
        if history.moves and len(factory.moves.wells) < 2 <= len(history.moves.wells):
            # A well that has lost its weight needs the jumps most, to win it back.
            factory.moves = factory.moves._replace(wells=history.moves.wells)
        history.moves, history.n_steps = factory.moves, history.n_steps + 1

        counts = self._chain_counts(ising, problems.weight, history.n_steps)
        problems = problems._replace(weight=problems.weight / counts)
        machine, clamp, weight = problems.take(np.arange(len(counts)).repeat(counts))
        seeds = self.rng.integers(2**64, size=len(machine), dtype=np.uint64)
        heirs, start = self._inherit(history, ising, machine)
        n_clamped, n_free = self._sweeps(history, factory, clamp)
        few_edges = max(_TALLIED_EDGES, ising.n_qubits**2 / LANES)
        is_tallied = not ising.shares_couplings or ising.graph.n_edges <= few_edges
        times = self.rng.random(len(machine) // LANES + 1)

        def run_piece(rows: slice) -> _Outcome:
            chains, machines = factory.chains(machine[rows], clamp[rows], seeds[rows])
            tally = chains.ising.zero_moments() if is_tallied else None

            def observe(n_sweeps: int, sign: int) -> Snapshot | None:
                if tally and sign:
                    chains.measure(sign * weight[rows], max(1, n_sweeps), tally)
                elif n_sweeps:
                    chains.settle(n_sweeps)
                if tally or not sign:
                    return None
                return Snapshot.of(chains, times[rows.start // LANES :])

            chains.restart()
            n_rising, n_observed = n_clamped // 4, -(-n_clamped // 3)
            if n_rising:
                chains.anneal(schedule(n_rising + 1)[:-1])
            if n_resting := n_clamped - n_rising - n_observed:
                chains.settle(n_resting)
            clamped = observe(n_observed, clamped_sign)
            chains.set_clamp(None)
            if start is not None:
                chains.overwrite(start[rows])
            trail = [_state(chains)] if is_review else []
            chains.settle(n_free // 2)
            trail += [_state(chains)] if is_review else []
            free = observe(n_free - n_free // 2, -1)
            trail += [_state(chains)] if is_review else []
            moments = contrast(chains, weight[rows], clamped, free) if free else tally
            return _Outcome(machines, moments, chains.spins() if len(heirs) else None, trail)

        outcomes = list(self.in_threads(run_piece, len(seeds), _piece_size(factory, len(seeds))))
        if len(heirs):
            history.spins = np.concatenate([each.spins for each in outcomes])[heirs]
            history.fields = ising.b[machine[heirs]]
        if is_review:
            _review(history, np.concatenate([each.trail for each in outcomes], axis=2))
        if len(outcomes) == 1 and len(outcomes[0].machines) == ising.n_machines:
            return outcomes[0].moments
        return sum_pieces(ising, [each[:2] for each in outcomes])

    def _sweeps(
        self, history: _History, factory: ChainFactory, clamp: np.ndarray
    ) -> tuple[int, int]:
        """Of the clamped phase and of the free one."""
        spare = _spare_sweeps(factory.ising, history.n_steps)
        least = (
            _SWEEPS_AMONG_WELLS * (len(factory.moves.wells) > 1) * _room_for_wells(factory.ising)
        )
        n_free = history.last_sweeps = self.n_sweeps or round(max(history.n_sweeps, spare, least))
        # A restart is exact if lines are flat and clamped, and less so the more is left to vary.
        free_share = 1 - np.count_nonzero(clamp) / clamp.size
        variable = free_share + history.kinks_per_line + spare / n_free
        return max(int(free_share > 0), round(n_free * min(1, 3 * variable))), n_free

    def _inherit(
        self, history: _History, ising: IsingBatch, machine: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The chains that persist, and the spins that all start from (0 to go on as they are)."""
        count = int(_PERSISTENT_SHARE * _room_for_wells(ising) * len(machine))
        if not count:
            return np.empty(0, np.int64), None
        heirs = self.rng.permutation(len(machine))
        if history.spins is None or history.fields is None:
            return heirs[:count], None
        spins = history.spins[:count]
        if ising.n_machines > 1:
            old = history.fields[:count]
            telling = np.argsort(old[:32].var(axis=0) * (ising.centre**2 - 1))[:_MATCHED_QUBITS]
            new = ising.b.take(telling, 1)[machine[heirs]].T.astype(np.float32, order="C")
            _match(old.take(telling, 1).astype(np.float32), new, heirs)
        # A few start again from independent spins, as the chains of `sample` will.
        reborn = np.flatnonzero(self.rng.random(len(spins)) * _LIFETIME < 1)
        is_up = self.rng.uniform(-1, 1, (len(reborn), ising.n_qubits)) < ising.centre
        spins[reborn] = np.where(is_up, 1, -1)
        start = np.zeros((len(machine), ising.n_qubits), np.int8)
        start[heirs[: len(spins)]] = spins
        return heirs[:count], start


def _room_for_wells(ising: IsingBatch) -> float:
    return min(1, max(0, ising.n_qubits / _NO_WELLS_QUBITS - 1))


def _spare_sweeps(ising: IsingBatch, n_steps: int) -> float:
    """Strongly coupled lines make rare excursions together, which are all that the data say about
    gamma, and too few for a review to notice. A long fit of a small machine can afford more."""
    if ising.n_slices == 1:
        return 0
    affordable = min(_MAX_SWEEPS, _SPARE_UPDATES / ising.b.size, n_steps / _STEPS_PER_SWEEP)
    return affordable * min(1, np.abs(ising.couplings).max(initial=0)) if affordable > 1 else 0


def _state(chains: Chains) -> np.ndarray:
    """Slice 0 and the kinks of every line, (2, n_chains, n_qubits). Either may be the slower."""
    return np.array([chains.spins(), from_lanes(chains.count_kinks(), len(chains.machine))])


def _review(history: _History, trail: np.ndarray) -> None:
    changed = np.count_nonzero(trail[1:] != trail[0], axis=3)
    changed[:, 0] = np.minimum(changed[:, 0], trail.shape[3] - changed[:, 0])  # all can flip as one
    halfway, in_all = changed.sum(axis=2)
    unmixed = (in_all - halfway) / (in_all + _FEW_CHANGES * trail.shape[2])
    factor = np.exp(_ADAPTATION * np.clip(unmixed.max() / _UNMIXED_SHARE - 1, -1, 1))
    history.n_sweeps = float(np.clip(history.n_sweeps * factor, _MIN_SWEEPS, _MAX_SWEEPS))
    history.kinks_per_line = float(trail[-1, 1].mean())


def _piece_size(factory: ChainFactory, n_chains: int) -> int:
    n_pieces = -(-n_chains // (_CACHES_PER_PIECE * factory.piece_size()))
    if n_chains * factory.ising.n_qubits > _THREADED_LINES:
        n_pieces += n_pieces % 2
    return LANES * -(-n_chains // (LANES * n_pieces))


@kernel
def _match(old: np.ndarray, new: np.ndarray, order: np.ndarray) -> None:
    """Reorder the columns of `new`, with `order`, so that the k-th is the nearest to old[k] of
    those left."""
    distance = np.empty(len(order), np.float32)
    for k in range(len(old)):
        left = distance[k:]
        left[:] = 0
        for field in range(len(new)):
            wanted, offered = old[k, field], new[field, k:]
            for place in range(len(left)):
                left[place] += (offered[place] - wanted) * (offered[place] - wanted)
        nearest = k + left.argmin()
        order[k], order[nearest] = order[nearest], order[k]
        for field in range(len(new)):
            new[field, nearest] = new[field, k]
