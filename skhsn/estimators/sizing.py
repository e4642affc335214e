"""How the named models grow with their table. These rules were tuned on validation rows."""

import numpy as np

MAX_UNBRIDGED_COMPONENTS = 3  # the summed qubits below z0 have too few states to grade more axes
NOTABLE_HOLE_SHARE = 0.02  # encoders are told of holes in a column that has more


def hidden_layer_sizes(n_rows: float, n_features: int) -> tuple[int, int]:
    """Wider networks fit more, take longer, and need rows to hold them."""
    width = int(np.clip(20 * (n_rows / 200) ** 0.4, 20, 96))
    return width, width


def latent_qubits(n_rows: float, n_components: int) -> int:
    """Enough that every axis of z0 has a qubit of its own."""
    return max(4, n_components)


def bridge_size(n_rows: float, n_columns: int, n_components: int) -> int:
    """Of the Gaussian layer that carries the dependence between columns below a few qubits."""
    return max(
        n_components,
        int(
            np.clip(
                round(2.3 * n_columns**0.5),
                1,
                min(n_columns, 16 if n_components <= MAX_UNBRIDGED_COMPONENTS else 10),
            )
        ),
    )


def needs_bridge(n_rows: float, n_columns: int, n_components: int) -> bool:
    """Whether a full covariance under a few summed states is too little for a continuous table."""
    return n_components > MAX_UNBRIDGED_COMPONENTS or n_columns > 64 or n_rows >= 300
