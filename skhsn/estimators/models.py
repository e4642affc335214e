"""The named models. Each only declares its layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import clone

from skhsn._checks import MAX_WIDTH, check_count
from skhsn._storage import stored
from skhsn.columns import Summary, Table
from skhsn.estimators import sizing
from skhsn.estimators.base import first_parameter
from skhsn.estimators.documentation import documented
from skhsn.estimators.embedding import EmbeddingModel
from skhsn.estimators.settings import check_sizes
from skhsn.layers import Boltzmann, Gaussian, Layer, Mixed, QuantumBoltzmann


@dataclass(eq=False, repr=False, kw_only=True)
class _Model(EmbeddingModel):
    def _model_of_covariates(self) -> HSN:
        n_latent = len(self.predictors_.schema.columns) - 1
        return HSN([Gaussian(n_latent)] * (n_latent > 0) + [Mixed()], random_state=0)


@dataclass(eq=False, repr=False, kw_only=True)
class _NamedModel(_Model):
    n_components: int = first_parameter(2)

    def _top_size(self) -> int:
        return check_count(self.n_components, "n_components", high=MAX_WIDTH)

    def _quantum_layers(self, sizes: Any, gamma: float, columns: Summary) -> list[Layer]:
        if isinstance(sizes, str) and sizes == "auto":
            sizes = sizing.latent_qubits(columns.n_rows, self._top_size())
        return [QuantumBoltzmann(size, gamma=gamma) for size in check_sizes(sizes, "latent_qubits")]

    def _bridge(self, columns: Summary) -> Layer:
        return Gaussian(sizing.bridge_size(columns.n_rows, len(columns.columns), self._top_size()))


@dataclass(eq=False, repr=False, kw_only=True)
class _BoltzmannModel(_NamedModel):
    couplings: str = "auto"
    connectivity: Any = None
    binarize: str | float | None = None
    n_bins: int | str = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class _Autoencoder(_NamedModel):
    covariance_type: str = "diag"

    def _below_spins(self, columns: Summary) -> list[Layer]:
        """A few spins carry little through independent columns, so a Gaussian goes between."""
        output = Gaussian(covariance_type=self.covariance_type).suit(columns)
        return [self._bridge(columns), output] if isinstance(output, Mixed) else [output]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class BMp(_BoltzmannModel):
    """A Gaussian latent that sets the parameters of a classical Boltzmann machine.

    It is the classical twin of `QBMp`.

    Examples
    --------
    >>> from skhsn import BMp
    >>> from skhsn.datasets import make_prototypes
    >>> X = make_prototypes(100, random_state=0)
    >>> BMp(random_state=0).fit(X).transform(X).shape
    (100, 2)
    """

    def _layers(self, columns: Summary) -> list[Layer]:
        return [Gaussian(self._top_size()), Boltzmann(None, self.couplings, self.connectivity)]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QBMp(_BoltzmannModel):
    """A Gaussian latent that sets the parameters of a quantum Boltzmann machine.

    Examples
    --------
    >>> from skhsn import QBMp
    >>> from skhsn.datasets import make_prototypes
    >>> X = make_prototypes(100, random_state=0)
    >>> QBMp(random_state=0).fit(X).layer_parameters(X)[-1].gamma.shape
    (100, 8)
    """

    gamma: float = 0.5

    def _layers(self, columns: Summary) -> list[Layer]:
        output = QuantumBoltzmann(None, self.couplings, self.connectivity, self.gamma)
        return [Gaussian(self._top_size()), output]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QBMh(_BoltzmannModel):
    """A Gaussian latent above a hierarchy of quantum Boltzmann machines.

    Examples
    --------
    >>> from skhsn import QBMh
    >>> from skhsn.datasets import make_prototypes
    >>> X = make_prototypes(100, random_state=0)
    >>> QBMh(random_state=0).fit(X).sample(3).shape
    (3, 8)
    """

    latent_qubits: tuple[int, ...] | str = "auto"
    gamma: float = 0.5

    def _layers(self, columns: Summary) -> list[Layer]:
        output = QuantumBoltzmann(None, self.couplings, self.connectivity, self.gamma)
        quantum = self._quantum_layers(self.latent_qubits, self.gamma, columns)
        top = Gaussian(self._top_size())
        if (
            isinstance(self.latent_qubits, str)
            and self.n_components > sizing.MAX_UNBRIDGED_COMPONENTS
        ):
            return [top, *quantum, Gaussian(self.n_components), output]
        return [top, *quantum, output]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class VAE(_Autoencoder):
    """The variational autoencoder: a Gaussian latent above a Gaussian or mixed output.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import VAE
    >>> VAE(random_state=0).fit_transform(load_iris().data).shape
    (150, 2)
    """

    def _layers(self, columns: Summary) -> list[Layer]:
        return [Gaussian(self._top_size()), Gaussian(covariance_type=self.covariance_type)]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class DVAE(_Autoencoder):
    """The discrete variational autoencoder: a Boltzmann machine above a Gaussian or mixed output.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import DVAE
    >>> DVAE(3, random_state=0).fit_transform(load_iris().data).shape
    (150, 3)
    """

    def _layers(self, columns: Summary) -> list[Layer]:
        return [Boltzmann(self._top_size()), *self._below_spins(columns)]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QVAE(_Autoencoder):
    """The quantum variational autoencoder: a quantum Boltzmann machine above a Gaussian or mixed
    output.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import QVAE
    >>> QVAE(3, random_state=0).fit_transform(load_iris().data).shape
    (150, 3)
    """

    gamma: float = 0.5

    def _layers(self, columns: Summary) -> list[Layer]:
        return [QuantumBoltzmann(self._top_size(), gamma=self.gamma), *self._below_spins(columns)]


@stored
@documented
@dataclass(eq=False, repr=False, kw_only=True)
class QVAEh(_Autoencoder):
    """A hierarchy of quantum Boltzmann machines above a Gaussian or mixed output.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhsn import QVAEh
    >>> X = load_iris().data
    >>> QVAEh(random_state=0).fit(X).log_likelihood(X).shape
    (150,)
    """

    latent_qubits: tuple[int, ...] | str = "auto"
    gamma: float = 0.5
    covariance_type: str = "auto"

    def _layers(self, columns: Summary) -> list[Layer]:
        top = QuantumBoltzmann(self._top_size(), gamma=self.gamma)
        quantum = self._quantum_layers(self.latent_qubits, self.gamma, columns)
        below = self._below_spins(columns)
        if (
            len(below) == 1
            and isinstance(self.latent_qubits, str)
            and sizing.needs_bridge(columns.n_rows, len(columns.columns), self.n_components)
        ):
            below.insert(0, self._bridge(columns))
        return [top, *quantum, *below]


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

    def _takes_bits(self, table: Table) -> bool:
        return self.layers is None or self._given_layers()[-1].binary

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
class HSN(LayerList, _Model):
    """A hybrid stochastic network: any stack of Gaussian, Boltzmann and quantum layers.

    The last layer decides how the columns are coded. ``layers=None`` is `QBMp`.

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
    binarize: str | float | None = None
    n_bins: int | str = "auto"

    def _layers(self, columns: Summary) -> list[Layer]:
        return [Gaussian(2), QuantumBoltzmann()] if self.layers is None else self._given_layers()
