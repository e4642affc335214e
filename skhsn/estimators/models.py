"""The named models. Each only declares its layers."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import clone

from skhsn._checks import check_count
from skhsn._storage import stored
from skhsn.estimators.base import first_parameter
from skhsn.estimators.density import DensityModel
from skhsn.estimators.documentation import documented
from skhsn.estimators.settings import check_sizes
from skhsn.layers import Boltzmann, Gaussian, Layer, QuantumBoltzmann


@dataclass(eq=False, repr=False, kw_only=True)
class _LatentModel(DensityModel):
    n_components: int = first_parameter(2)

    def _top_size(self) -> int:
        return check_count(self.n_components, "n_components")


@dataclass(eq=False, repr=False, kw_only=True)
class _BinaryModel(_LatentModel):
    couplings: str = "auto"
    connectivity: Any = None
    binarize: str | float | None = "median"


@dataclass(eq=False, repr=False, kw_only=True)
class _ContinuousModel(_LatentModel):
    covariance_type: str = "diag"

    def _output(self) -> Layer:
        return Gaussian(covariance_type=self.covariance_type)


def _quantum_layers(sizes: Any, gamma: float) -> list[Layer]:
    return [QuantumBoltzmann(size, gamma=gamma) for size in check_sizes(sizes, "latent_qubits")]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class BMp(_BinaryModel):
    """A Gaussian latent that sets the parameters of a classical Boltzmann machine.

    It models binary data, and is the classical twin of `QBMp`.

    Examples
    --------
    >>> from skhsn import BMp
    >>> from skhsn.datasets import make_prototypes
    >>> X = make_prototypes(100, random_state=0)
    >>> BMp(random_state=0).fit(X).transform(X).shape
    (100, 2)
    """

    def _layers(self, table: Any) -> list[Layer]:
        return [Gaussian(self._top_size()), Boltzmann(None, self.couplings, self.connectivity)]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QBMp(_BinaryModel):
    """A Gaussian latent that sets the parameters of a quantum Boltzmann machine, for binary data.

    Examples
    --------
    >>> from skhsn import QBMp
    >>> from skhsn.datasets import make_prototypes
    >>> X = make_prototypes(100, random_state=0)
    >>> QBMp(random_state=0).fit(X).layer_parameters(X)[-1].gamma.shape
    (100, 8)
    """

    gamma: float = 0.5

    def _layers(self, table: Any) -> list[Layer]:
        output = QuantumBoltzmann(None, self.couplings, self.connectivity, self.gamma)
        return [Gaussian(self._top_size()), output]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QBMh(_BinaryModel):
    """A Gaussian latent above a hierarchy of quantum Boltzmann machines, for binary data.

    Examples
    --------
    >>> from skhsn import QBMh
    >>> from skhsn.datasets import make_prototypes
    >>> X = make_prototypes(100, random_state=0)
    >>> QBMh(random_state=0).fit(X).sample(3).shape
    (3, 8)
    """

    latent_qubits: tuple[int, ...] = (4,)
    gamma: float = 0.5

    def _layers(self, table: Any) -> list[Layer]:
        output = QuantumBoltzmann(None, self.couplings, self.connectivity, self.gamma)
        return [
            Gaussian(self._top_size()),
            *_quantum_layers(self.latent_qubits, self.gamma),
            output,
        ]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class VAE(_ContinuousModel):
    """The variational autoencoder: a Gaussian latent above a Gaussian output.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import VAE
    >>> VAE(random_state=0).fit_transform(load_iris().data).shape
    (150, 2)
    """

    def _layers(self, table: Any) -> list[Layer]:
        return [Gaussian(self._top_size()), self._output()]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class DVAE(_ContinuousModel):
    """The discrete variational autoencoder: a Boltzmann machine above a Gaussian output.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import DVAE
    >>> DVAE(3, random_state=0).fit_transform(load_iris().data).shape
    (150, 3)
    """

    def _layers(self, table: Any) -> list[Layer]:
        return [Boltzmann(self._top_size()), self._output()]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QVAE(_ContinuousModel):
    """The quantum variational autoencoder: a quantum Boltzmann machine above a Gaussian output.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import QVAE
    >>> QVAE(3, random_state=0).fit_transform(load_iris().data).shape
    (150, 3)
    """

    gamma: float = 0.5

    def _layers(self, table: Any) -> list[Layer]:
        return [QuantumBoltzmann(self._top_size(), gamma=self.gamma), self._output()]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QVAEh(_ContinuousModel):
    """A hierarchy of quantum Boltzmann machines above a Gaussian output, for continuous data.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import QVAEh
    >>> X = load_iris().data
    >>> QVAEh(random_state=0).fit(X).log_likelihood(X).shape
    (150,)
    """

    latent_qubits: tuple[int, ...] = (4,)
    gamma: float = 0.5
    covariance_type: str = "auto"

    def _layers(self, table: Any) -> list[Layer]:
        top = QuantumBoltzmann(self._top_size(), gamma=self.gamma)
        return [top, *_quantum_layers(self.latent_qubits, self.gamma), self._output()]


class LayerList:
    """Makes the layers in a `layers` parameter searchable, as ``layers__<index>__<name>``."""

    layers: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)  # type: ignore[misc]
        if deep and isinstance(self.layers, list | tuple):
            for k, layer in enumerate(self.layers):
                own = layer.get_params() if isinstance(layer, Layer) else {}
                params |= {f"layers__{k}__{name}": value for name, value in own.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        nested = {key: params.pop(key) for key in list(params) if key.startswith("layers__")}
        super().set_params(**params)  # type: ignore[misc]
        for key, value in nested.items():
            if key not in self.get_params():
                raise ValueError(f"Invalid parameter {key!r} for layers={self.layers!r}.")
            _, index, name = key.split("__", 2)
            self.layers = list(self.layers)
            self.layers[int(index)] = clone(self.layers[int(index)]).set_params(**{name: value})
        return self

    def _given_layers(self) -> list[Layer]:
        layers = self.layers
        if not isinstance(layers, list | tuple) or not all(isinstance(z, Layer) for z in layers):
            raise TypeError(f"layers must be a list of objects from skhsn.layers, got {layers!r}.")
        if not layers:
            raise ValueError("layers must hold at least one layer.")
        return list(layers)


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class HSN(LayerList, DensityModel):
    """A hybrid stochastic network: any stack of Gaussian, Boltzmann and quantum layers.

    The last layer decides whether the data are binary or continuous. ``layers=None`` is `QBMp`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import HSN
    >>> from skhsn.layers import Gaussian, QuantumBoltzmann
    >>> model = HSN([QuantumBoltzmann(3), Gaussian(2), Gaussian()], random_state=0)
    >>> model.fit_transform(load_iris().data).shape
    (150, 3)
    """

    layers: list[Layer] | None = first_parameter(None)
    binarize: str | float | None = "median"

    def _layers(self, table: Any) -> list[Layer]:
        return [Gaussian(2), QuantumBoltzmann()] if self.layers is None else self._given_layers()
