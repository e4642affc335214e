"""The circuit of a `Circuit` layer: its gates, its exact simulation, and its OpenQASM.

Every qubit starts in |+>. A round applies RY and then RZ to each qubit, and exp(-i a Z_i Y_j / 2)
to each neighbouring pair of a ring. Sixteen circuits run at once, one per lane.

A state is held as its real parts, then its imaginary parts, as if on one more qubit. RZ on qubit i
turns that qubit one way or the other according to Z_i. So every gate is the same real rotation of
a target, whose sense a control may reverse.

A qubit measured as 1 is spin +1, so that shots read as rows of the table. Amplitudes are in the
order of `all_states`, where a set bit is spin -1: the reverse of the usual order.
"""

import numpy as np

from skhsn._numerics.compile import inline, kernel
from skhsn._numerics.lanes import LANES, Vector, empty_lanes, load, splat, store

_NO_CONTROL = -1


class Ansatz:
    """Methods take `angles` of shape (M, n_gates): by round, then RY, RZ and ring, then qubit."""

    def __init__(self, n_qubits: int, depth: int) -> None:
        self.n_qubits, self.depth, qubits = n_qubits, depth, range(n_qubits)
        ry = [(_NO_CONTROL, qubit) for qubit in qubits]
        rz = [(qubit, n_qubits) for qubit in qubits]
        ring = [(qubit, (qubit + 1) % n_qubits) for qubit in qubits if n_qubits > 1]
        self.gates = np.array((ry + rz + ring) * depth, np.int64)  # (control, target)
        self.n_kinds = 3 if ring else 2

    def amplitudes(self, angles: np.ndarray) -> np.ndarray:
        """The final states, of shape (M, 2, 2**n): real and imaginary parts."""
        states = np.empty((len(angles), 2 << self.n_qubits))
        work = empty_lanes(states.shape[1] + 1, dtype=np.float64)
        _run(self.gates, *self._cos_sin(angles), work, states)
        return states.reshape(len(angles), 2, 1 << self.n_qubits)

    def gradient(self, angles: np.ndarray, states: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The derivative of ``(weight * born_rule(states)).sum()`` in the angles that gave them.

        This is the adjoint method: one pass undoes the gates on the state and on the weighted
        state, and reads each derivative between the two.
        """
        flat, gradient = states.reshape(len(states), -1), np.empty(angles.shape)
        work = empty_lanes(2, flat.shape[1] + 1, dtype=np.float64)
        _run_backwards(self.gates, *self._cos_sin(angles), flat, weight, work, gradient)
        return gradient

    def to_qasm(self, angles: np.ndarray) -> str:
        """The circuit of one row of angles in OpenQASM 2.0, with qubit i measured into bit i."""
        n = self.n_qubits
        lines = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{n}];", f"creg c[{n}];", "h q;"]
        for (control, target), value in zip(self.gates.tolist(), angles, strict=True):
            angle = np.format_float_positional(value, trim="0")  # the grammar has no 1e-05
            if control == _NO_CONTROL:
                lines.append(f"ry({angle}) q[{target}];")
            elif target == n:
                lines.append(f"rz({angle}) q[{control}];")
            else:
                flip = f"cx q[{control}], q[{target}];"
                lines.append(f"{flip} ry({angle}) q[{target}]; {flip}")
        return "\n".join([*lines, "measure q -> c;\n"])

    def _cos_sin(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if angles.shape[1] != len(self.gates):  # the kernels check no bounds
            raise ValueError(f"Expected {len(self.gates)} angles, got {angles.shape[1]}.")
        half = np.multiply(angles, 0.5, order="C")
        return np.cos(half), np.sin(half)


def born_rule(states: np.ndarray) -> np.ndarray:
    """The probability of each outcome, of shape (M, 2**n)."""
    return np.einsum("mks,mks->ms", states, states)


@inline
def _column(table: np.ndarray, first: int, column: int, work: np.ndarray) -> Vector:
    """``table[first : first + LANES, column]``; spare lanes repeat the last row."""
    for lane in range(LANES):
        work[-1, lane] = table[min(first + lane, len(table) - 1), column]
    return load(work, len(work) - 1)


@inline
def _pair(index: int, control: int, target: int) -> tuple[int, int]:
    """Two states that differ in the target alone; a positive angle turns one to the other."""
    low = index + (index >> target << target)
    is_reversed = control != _NO_CONTROL and not low >> control & 1
    return (low, low | 1 << target) if is_reversed else (low | 1 << target, low)


@kernel
def _run(
    gates: np.ndarray, cos: np.ndarray, sin: np.ndarray, work: np.ndarray, states: np.ndarray
) -> None:
    n_circuits, n_states = states.shape
    for first in range(0, n_circuits, LANES):
        for state in range(n_states):
            store(work, state, np.sqrt(2 / n_states) if 2 * state < n_states else 0.0)
        for gate in range(len(gates)):
            c, s = _column(cos, first, gate, work), _column(sin, first, gate, work)
            control, target = gates[gate, 0], gates[gate, 1]
            for index in range(n_states // 2):
                i, j = _pair(index, control, target)
                a, b = load(work, i), load(work, j)
                store(work, i, c * a - s * b)
                store(work, j, s * a + c * b)
        for lane in range(min(LANES, n_circuits - first)):
            for state in range(n_states):
                states[first + lane, state] = work[state, lane]


@kernel
def _run_backwards(
    gates: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    states: np.ndarray,
    weight: np.ndarray,
    work: np.ndarray,
    gradient: np.ndarray,
) -> None:
    n_circuits, n_states = states.shape
    ket, bra = work[0], work[1]
    for first in range(0, n_circuits, LANES):
        for lane in range(LANES):
            row = min(first + lane, n_circuits - 1)
            for state in range(n_states):
                ket[state, lane] = states[row, state]
                bra[state, lane] = states[row, state] * weight[row, state & (n_states // 2 - 1)]
        for gate in range(len(gates) - 1, -1, -1):
            c, s = _column(cos, first, gate, ket), _column(sin, first, gate, ket)
            control, target, total = gates[gate, 0], gates[gate, 1], splat(0.0)
            for index in range(n_states // 2):
                i, j = _pair(index, control, target)
                a, b, u, v = load(ket, i), load(ket, j), load(bra, i), load(bra, j)
                total += v * a - u * b
                store(ket, i, c * a + s * b)
                store(ket, j, c * b - s * a)
                store(bra, i, c * u + s * v)
                store(bra, j, c * v - s * u)
            store(ket, n_states, total)
            for lane in range(min(LANES, n_circuits - first)):
                gradient[first + lane, gate] = ket[n_states, lane]
