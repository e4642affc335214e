"""How far moments and fits on a chip with faults lie from local ones.

    python -m benchmarks.imperfect_chip [--chips freezing] [--models QBMp QBM] [--seed 1]

No QPU is used: the chips are those of tests/imperfect_chip.py, of about 1,250 qubits. Moments are
slopes on the exact ones, from 4,000 reads of a random machine of 8 qubits in 5 slices. Fits have
default settings, on 100 rows from 3 prototypes: with 20, a fit keeps its initial gamma on any chip.
"""

import argparse

import numpy as np

import skhsn
from skhsn.datasets import make_prototypes
from skhsn.samplers import AnnealerSampler, ExactSampler
from tests import oracle
from tests.imperfect_chip import CHIPS, ImperfectChip, mean_gamma, slopes


def report_moments(chip: str, seed: int) -> None:
    ising = oracle.random_ising(8, 5, seed)
    found = AnnealerSampler(ImperfectChip(**CHIPS[chip]), 4000).moments(ising, random_state=seed)
    z, zz, x = slopes(found, ExactSampler().moments(ising))
    print(f"{chip:<15} moments  z {z:.3f}  zz {zz:.3f}  x {x:.3f}", flush=True)


def report_fit(chip: str, name: str, seed: int) -> None:
    train, test = np.split(make_prototypes(2100, n_prototypes=3, random_state=seed), [100])
    sampler = chip if chip == "trotter" else AnnealerSampler(ImperfectChip(**CHIPS[chip]))
    model = getattr(skhsn, name)(sampler=sampler, random_state=seed).fit(train)
    gamma, score = mean_gamma(model, train)[-1], model.log_likelihood(test).mean()
    shown = ("chain_strength", "n_calibration_jobs", "n_jobs")
    figures = [
        f"{key} {value:g}" for key, value in model.sampler_diagnostics_.items() if key in shown
    ]
    print(
        f"{chip:<15} {name:<8} gamma {gamma:.2f}  log p {score:.3f}", *figures, sep="  ", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--chips", nargs="+", choices=CHIPS, default=list(CHIPS))
    choices = ("moments", "QBM", "QBMp", "QBMh")
    parser.add_argument("--models", nargs="+", choices=choices, default=("moments", "QBMp"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.models:
        if name == "moments":
            for chip in options.chips:
                report_moments(chip, options.seed)
        else:
            for chip in ("trotter", *options.chips):
                report_fit(chip, name, options.seed)


if __name__ == "__main__":
    main()
