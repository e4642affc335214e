"""The layers of a hybrid stochastic network, and what a new kind of layer needs."""

from skhsn._numerics.noise import uniforms
from skhsn.columns import Coding, Summary
from skhsn.layers.base import (
    Accuracy,
    Distribution,
    Layer,
    Place,
    SharedMachines,
    Start,
    Training,
)
from skhsn.layers.boltzmann import Boltzmann, QuantumBoltzmann
from skhsn.layers.circuit import Circuit
from skhsn.layers.gaussian import Gaussian
from skhsn.layers.mixed import Mixed
from skhsn.layers.network import Outputs
from skhsn.layers.weights import Weight

__all__ = [
    "Accuracy",
    "Boltzmann",
    "Circuit",
    "Coding",
    "Distribution",
    "Gaussian",
    "Layer",
    "Mixed",
    "Outputs",
    "Place",
    "QuantumBoltzmann",
    "SharedMachines",
    "Start",
    "Summary",
    "Training",
    "Weight",
    "uniforms",
]
