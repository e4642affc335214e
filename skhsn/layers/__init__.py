"""The layers of a hybrid stochastic network."""

from skhsn._numerics.noise import uniforms
from skhsn.layers.base import Distribution, Layer
from skhsn.layers.boltzmann import Boltzmann, QuantumBoltzmann
from skhsn.layers.gaussian import Gaussian
from skhsn.layers.network import Outputs
from skhsn.layers.weights import Weight

__all__ = [
    "Boltzmann",
    "Distribution",
    "Gaussian",
    "Layer",
    "Outputs",
    "QuantumBoltzmann",
    "Weight",
    "uniforms",
]
