"""The choice of a context for an annealer. Importing this module imports Ocean."""

from typing import Any

import dimod
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler  # `neal` is an alias of this

from skhsn.samplers.annealer import cloud, enumerated
from skhsn.samplers.annealer.account import Address
from skhsn.samplers.annealer.device import DeviceContext
from skhsn.samplers.annealer.embedding import Chip, Unwired
from skhsn.samplers.annealer.jobs import JobRunner, is_qpu
from skhsn.samplers.annealer.settings import Settings
from skhsn.samplers.annealer.simulated import SimulatedContext, takes_schedule
from skhsn.samplers.annealer.storage import innermost
from skhsn.samplers.base import Context


def open_context(settings: Settings, rng: np.random.Generator, training: bool) -> Context:
    annealer = settings.annealer
    if not isinstance(annealer, str):
        cloud.hide_token_from_logs()
        # A composite would rescale problems, vote on broken chains and hide the QPU's timing.
        inner = innermost(annealer)
        return _context(settings, inner if is_qpu(inner) else annealer, rng, training)
    if annealer == "neal":
        return _context(settings, SimulatedAnnealingSampler(), rng, training)
    qpu = cloud.connect(Address.parse(annealer))
    try:
        return _context(settings, qpu, rng, training)
    except BaseException:
        qpu.close()
        raise


def _context(
    settings: Settings, annealer: Any, rng: np.random.Generator, training: bool
) -> Context:
    params = dict(settings.annealer_params or {})
    if unknown := sorted(params.keys() - annealer.parameters.keys()):
        raise ValueError(f"annealer_params holds {unknown}, which this annealer does not take.")
    if annealer.properties.get("category") == "hybrid":
        raise ValueError("annealer is a hybrid solver: it returns one optimum, not thermal reads.")
    structured = isinstance(annealer, dimod.Structured)

    if takes_schedule(annealer) and not structured:
        return SimulatedContext(settings, annealer, rng, training)

    wiring = Chip.of(annealer) if structured else Unwired()
    if isinstance(annealer, dimod.ExactSolver):
        annealer, wiring = enumerated.Enumerated(annealer), Unwired(enumerated.MAX_SPINS)
        settings = settings._replace(max_error=None)  # exact by construction, and slow to probe
    budget = np.inf if settings.max_qpu_seconds is None else settings.max_qpu_seconds
    runner = JobRunner(annealer, params, settings.timeout, budget, rng)
    return DeviceContext(settings, runner, wiring, rng, training)
