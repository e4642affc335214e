"""What a default fit on 100 x 8 costs on a QPU, and whether it is as good as a local one.

    python -m benchmarks.qpu_cost --data DIR [--models QBMh QBMp] [--samplers dwave]

No QPU is used. The real DWaveSampler talks to a loopback server that holds an ideal thermal chip
the size of an Advantage system, and that charges each job by Ocean's timing model for Advantage.
A fit through it takes a few minutes. Scores are held-out log-likelihoods on cortex 8.
"""

import argparse
import os
import time
from unittest.mock import patch

from sklearn.base import clone

import skhsn
from benchmarks import data
from skhsn.samplers import AnnealerSampler, AuxSampler
from tests.mock_sapi import MockSolverAPI

MODELS = ("BMp", "QBMp", "QBMh", "QVAEh")
SAMPLERS = {
    "trotter": "trotter",
    "neal": "neal",
    "dwave": "dwave",
    "dwave-all": AnnealerSampler("dwave", jobs_per_step=None),
    "aux+dwave": AuxSampler(annealer="dwave"),
}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    data.add_data_option(parser)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--partition", type=int, choices=range(data.N_PARTITIONS), default=0)
    options = parser.parse_args()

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
