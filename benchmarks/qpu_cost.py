"""What a default fit on 100 x 8 costs on a QPU, and whether it is as good as a local one.

    python -m benchmarks.qpu_cost --data DIR [--models QBMh QBMp] [--samplers dwave] [--layers 8x5]

No QPU is used. The real DWaveSampler talks to a loopback server that holds an ideal thermal chip
the size of an Advantage system, and that charges each job by Ocean's timing model for Advantage.
A fit through it takes a few minutes. Scores are held-out log-likelihoods on cortex 8.
Each of `--layers`, given as qubits x slices, is also embedded, to count its copies on the chip.
"""

import argparse
import os
import time
from unittest.mock import patch

from sklearn.base import clone

import skhsn
from benchmarks import data
from skhsn.ising import Graph
from skhsn.samplers import AnnealerSampler, AuxSampler
from skhsn.samplers.annealer.embedding import Chip
from skhsn.samplers.annealer.lattice import Lattice
from tests.imperfect_chip import ImperfectChip
from tests.mock_sapi import MockSolverAPI

MODELS = ("BMp", "QBMp", "QBMh", "QVAEh")
SAMPLERS = {
    "trotter": "trotter",
    "neal": "neal",
    "dwave": "dwave",
    "dwave-all": AnnealerSampler("dwave", jobs_per_step=None),
    "aux+dwave": AuxSampler(annealer="dwave"),
}
LAYERS = ("4x5", "8x1", "8x5", "16x5", "32x5", "64x1", "64x5")
ROW = "{:<6} {:<10} {:>6} {:>6} {:>6} {:>7} {:>8}"


def report(name: str, sampler: str, options: argparse.Namespace) -> None:
    splits, _ = zip(*data.load_cortex(options.data, binary=name != "QVAEh"), strict=True)
    split = splits[options.partition]
    model = getattr(skhsn, name)(sampler=SAMPLERS[sampler], random_state=0)
    is_local = "dwave" not in sampler
    if is_local:
        clone(model).set_params(max_iter=1).fit(split.train)  # loads the compiled kernels
    start = time.process_time()
    model.fit(split.train)
    cpu = f"{time.process_time() - start:.2f}" if is_local else "-"  # else mostly the mock's
    jobs = model.sampler_diagnostics_.get("n_jobs", 0)
    qpu, score = f"{model.qpu_seconds_:.1f}", f"{model.log_likelihood(split.test).mean():.3f}"
    print(ROW.format(name, sampler, model.n_iter_, jobs, qpu, cpu, score), flush=True)


def report_layer(shape: str, chip: Chip) -> None:
    n_qubits, n_slices = map(int, shape.split("x"))
    start = time.process_time()
    try:
        slots = chip.layout(Lattice.of(Graph.complete(n_qubits), n_slices), 0).slots
        found = f"{len(slots)} per chip, chains up to {max(s.chain_lengths.max() for s in slots)}"
    except ValueError:
        found = "refused"
    print(f"{shape}: {found}, in {time.process_time() - start:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    data.add_data_option(parser)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--partition", type=int, choices=range(data.N_PARTITIONS), default=0)
    parser.add_argument("--layers", nargs="*", default=LAYERS)
    options = parser.parse_args()

    for shape in options.layers:
        report_layer(shape, Chip.of(ImperfectChip(size=16)))
    print(ROW.format("model", "sampler", "epochs", "jobs", "QPU s", "CPU s", "log p"))
    with MockSolverAPI(size=16) as api:
        # The environment is replaced whole, so that no real account or proxy is in reach.
        private = {"DWAVE_CONFIG_FILE": os.devnull, "DWAVE_CACHE_ENABLED": "false"}
        with patch.dict(os.environ, api.environment | private, clear=True):
            for name in options.models:
                for sampler in options.samplers:
                    report(name, sampler, options)


if __name__ == "__main__":
    main()
