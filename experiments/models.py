"""The paper's four models of binary data, under its training recipe and under our defaults."""

from skhsn import HSN, BMp, QBMh, QBMp
from skhsn.layers import Boltzmann, Gaussian
from skhsn.samplers import AuxSampler

RECIPES = ("paper", "default")
PAPER_MODELS = ["BM-p", "QBM-p", "QBM-h", "QBM-h-aux"]


def make_models(recipe: str, **settings) -> dict:
    """Both recipes have the paper's architecture, and this package's priors and initial weights.

    BM-h is not in the paper. It tells the effect of the hierarchy from that of the field.
    """
    settings |= {"hidden_layer_sizes": (20, 20), "binarize": "median", "abc_delta": 2}
    auxiliary = AuxSampler()
    if recipe == "paper":
        settings |= {"gradient": "score", "n_slices": 5}
        auxiliary = AuxSampler(n_groups=1)
    return {
        "BM-p": BMp(2, **settings),
        "QBM-p": QBMp(2, **settings),
        "BM-h": HSN([Gaussian(2), Boltzmann(4), Boltzmann()], **settings),
        "QBM-h": QBMh(2, latent_qubits=(4,), **settings),
        "QBM-h-aux": QBMh(2, latent_qubits=(4,), sampler=auxiliary, **settings),
    }
