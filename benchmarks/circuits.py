"""Circuit layers: ``python -m benchmarks.circuits speed``, or ``... density --data DIR``.

`speed` times the simulator against PennyLane's. `density` compares circuit layers with Boltzmann
layers of the same size, all with default settings.
"""

import argparse
import gc
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.data import N_PARTITIONS, Split, add_data_option, load
from benchmarks.timing import report, seconds
from skhsn import HSN
from skhsn.datasets import make_prototypes
from skhsn.layers import Boltzmann, Circuit, Gaussian, QuantumBoltzmann
from skhsn.layers.state_vector import Ansatz, born_rule

N_CIRCUITS = 256
DEPTH = Circuit().depth
KINDS = (Boltzmann, QuantumBoltzmann, Circuit)
ROLES = {
    "alone": lambda kind: [kind()],
    "output": lambda kind: [Gaussian(2), kind()],
    "middle": lambda kind: [Gaussian(2), kind(4), Boltzmann()],
    "z0": lambda kind: [kind(4), Boltzmann()],
}


def our_tasks(angles: np.ndarray, n_qubits: int) -> dict:
    """Every outcome's probability, in PennyLane's order, and the gradient of <Z_0>."""
    ansatz = Ansatz(n_qubits, DEPTH)
    z = np.tile([-1.0, 1.0], (len(angles), 2 ** (n_qubits - 1)))
    return {
        "probabilities": lambda: born_rule(ansatz.amplitudes(angles))[:, ::-1],
        "gradients": lambda: ansatz.gradient(angles, ansatz.amplitudes(angles), z),
    }


def pennylane_tasks(angles: np.ndarray, n_qubits: int) -> dict[str, dict]:
    """The same by simulator, each on its quickest route: tapes go straight to the device."""
    import pennylane as qml

    qubits = range(n_qubits)
    default, lightning = (qml.device(f"{name}.qubit", qubits) for name in ("default", "lightning"))
    adjoint = qml.devices.ExecutionConfig(gradient_method="adjoint")

    def tape(angles, measurement):
        gates, angle = [qml.Hadamard(qubit) for qubit in qubits], iter(angles)
        for _ in range(DEPTH):
            gates += [turn(next(angle), qubit) for turn in (qml.RY, qml.RZ) for qubit in qubits]
            for qubit in qubits:
                pair = [qubit, (qubit + 1) % n_qubits]
                gates += [qml.CNOT(pair), qml.RY(next(angle), pair[1]), qml.CNOT(pair)]
        return qml.tape.QuantumScript(gates, [measurement])

    outcomes, z = qml.probs(qubits[::-1]), qml.expval(qml.Z(0))
    backpropagated = qml.grad(lambda angles: default.execute(tape(angles, z)).sum())
    return {
        "probabilities": {
            "default.qubit": lambda: default.execute(tape(angles.T, outcomes)),
            "lightning.qubit": lambda: lightning.execute([tape(row, outcomes) for row in angles]),
        },
        "gradients": {
            "default.qubit": lambda: backpropagated(qml.numpy.array(angles.T)).T,
            "lightning.qubit": lambda: lightning.compute_derivatives(
                [tape(row, z) for row in angles], adjoint
            ),
        },
    }


def speed() -> None:
    gc.disable()  # as timeit does: collections would fall on PennyLane's many objects
    for n_qubits in (4, 8):
        angles = np.random.default_rng(0).normal(size=(N_CIRCUITS, 3 * n_qubits * DEPTH))
        peers = pennylane_tasks(angles, n_qubits)
        for task, call in our_tasks(angles, n_qubits).items():
            for peer in peers[task].values():
                np.testing.assert_allclose(call(), np.array(peer()), atol=1e-10)
            ours, theirs = seconds(call, 20), {k: seconds(f) for k, f in peers[task].items()}
            times = ", ".join(f"{k} {1e3 * t:.2f} ms" for k, t in {"ours": ours, **theirs}.items())
            report(f"{n_qubits} qubits, {task} ({times})", min(theirs.values()) / ours, at_least=20)


def density(folder: Path) -> None:
    tables = {
        f"prototypes, {n_rows} rows": [
            Split(*np.split(make_prototypes(3 * n_rows, random_state=seed), 3))
            for seed in range(N_PARTITIONS)
        ]
        for n_rows in (100, 1000)
    }
    tables["cortex 8, 100 rows"] = load(folder, "cortex8_bin_n100")
    for name, splits in tables.items():
        print(f"{name}: test log-likelihood per row, and seconds per fit")
        rows = {role: compare(layers, splits) for role, layers in ROLES.items()}
        print(pd.DataFrame(rows).T.to_string(), flush=True)


def compare(layers, splits: list[Split]) -> dict[str, str]:
    """Each kind's mean score, and the circuit's paired gain with its standard error."""
    scores, cells = {}, {}
    for kind in KINDS:
        start = time.process_time()
        models = [
            HSN(layers(kind), random_state=seed).fit(X.train, X_val=X.valid)
            for seed, X in enumerate(splits)
        ]
        cost = (time.process_time() - start) / len(splits)
        each = zip(models, splits, strict=True)
        scores[kind] = np.array([model.log_likelihood(X.test).mean() for model, X in each])
        cells[kind.__name__] = f"{scores[kind].mean():.3f} ({cost:.1f} s)"
    gain = pd.Series(scores[Circuit] - scores[Boltzmann])
    return cells | {"Circuit - Boltzmann": f"{gain.mean():+.3f} +- {gain.sem():.3f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("speed")
    add_data_option(parts.add_parser("density"))
    options = parser.parse_args()
    with threadpool_limits(1):
        speed() if options.part == "speed" else density(options.data)


if __name__ == "__main__":
    main()
