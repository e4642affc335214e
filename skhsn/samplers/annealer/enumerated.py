"""dimod's ExactSolver as a sampler. On its own it lists every state once, whatever its energy."""

from typing import Any

import dimod
import numpy as np
from scipy.special import softmax

MAX_SPINS = 20


class Enumerated:
    """Draws from a solver's full list of states, by their Boltzmann weights."""

    def __init__(self, solver: Any) -> None:
        self.solver = solver
        self.parameters: dict[str, list[str]] = {"num_reads": [], "beta": [], "seed": []}
        self.properties: dict[str, Any] = {}

    def sample(self, problem: dimod.BQM, num_reads: int, beta: float, seed: int) -> dimod.SampleSet:
        states = self.solver.sample(problem)
        weights = softmax(-beta * states.record.energy)
        states.record.num_occurrences = np.random.default_rng(seed).multinomial(num_reads, weights)
        return states
