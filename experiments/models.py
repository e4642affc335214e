"""The paper's models, at the paper's sizes whatever "auto" would choose."""

from skhsn import DVAE, HSN, QVAE, VAE, BMp, QBMh, QBMp, QVAEh
from skhsn.layers import Boltzmann, Gaussian
from skhsn.samplers import AuxSampler

RECIPES = ("paper", "default")
PAPER_MODELS = ["BM-p", "QBM-p", "QBM-h", "QBM-h-aux"]
HIDDEN_LAYER_SIZES, LATENT_QUBITS, ABC_DELTA = (20, 20), (4,), 2
# Each quantum model against its classical twin, in both directions.
TWINS = [("QBM-p", "BM-p"), ("BM-p", "QBM-p"), ("QBM-h", "BM-h"), ("BM-h", "QBM-h")]


def make_models(recipe: str, **settings) -> dict:
    """Models of bits. Both recipes have the paper's architecture and this package's priors.

    BM-h is not in the paper. It tells the effect of the hierarchy from that of the field.
    """
    settings |= {
        "hidden_layer_sizes": HIDDEN_LAYER_SIZES,
        "binarize": "median",
        "abc_delta": ABC_DELTA,
    }
    auxiliary = AuxSampler()
    if recipe == "paper":
        settings |= {"gradient": "score", "n_slices": 5}
        auxiliary = AuxSampler(n_groups=1)
    return {
        "BM-p": BMp(2, **settings),
        "QBM-p": QBMp(2, **settings),
        "BM-h": HSN([Gaussian(2), *map(Boltzmann, LATENT_QUBITS), Boltzmann()], **settings),
        "QBM-h": QBMh(2, latent_qubits=LATENT_QUBITS, **settings),
        "QBM-h-aux": QBMh(2, latent_qubits=LATENT_QUBITS, sampler=auxiliary, **settings),
    }


def make_autoencoders(**settings) -> dict:
    """Models of continuous data. "auto" would give the VAE alone a tighter bound than the ELBO."""
    settings |= {"hidden_layer_sizes": HIDDEN_LAYER_SIZES, "objective": "elbo"}
    return {
        "VAE": VAE(2, **settings),
        "DVAE": DVAE(2, **settings),
        "QVAE": QVAE(2, **settings),
        "QVAE-h": QVAEh(2, latent_qubits=LATENT_QUBITS, **settings),
    }
