"""The constants of training and scoring that were tuned on validation rows."""

import numpy as np

# Scores. More points or particles mean less noise and less underestimation, for more time.
N_SHARED_POINTS = 1024
N_PARTICLES = 128
MAX_COARSE_BITS = 12  # rows that hold more single out their latents, so prior draws miss them
MAX_SHARED_DIMENSIONS = 2  # in more, shared points lie too far apart for a wide table
BROAD_SHARE = 1 / 4  # of particles ignore the row, in case its proposal misses a mode
MAX_NEWTON_ROUNDS, SETTLED_NATS = 8, 1.0  # a proposal that a round moves by less is left there
REFILL_TURNS = 8
DRAWS_PER_MEAN = 2  # times the particles, where a mean has no closed form
N_EMBEDDING_POINTS = 8

# Training.
MIN_SAMPLER_DRAWS = 128  # fewer make the moments noisier
N_TRAINING_ANCESTORS = 64  # fewer loosen the bound under a wide prior
ANCESTOR_EFFORT = 1 / 256  # they are weakly coupled, so a short anneal draws them well
TABLE_LIFETIME = 4  # steps; longer saves tables, and lets the weights of states lag
YOUNG_STEPS = 300  # after these, partial_fit slows down so that a piece cannot undo the rest
WHOLE_BATCH_ROWS = 1024  # a table with no more possible rows is one batch, if it needs no encoder
RELIABLE_VALIDATION_ROWS = 50  # fewer often prefer untrained weights by chance
FINISHING_STEPS, FINISHING_ROWS = 120, 512  # more set the odds of a lone machine's wells closer
FINISHING_LOSS = 0.5  # nats per row that those steps may cost; less is within a check's own noise
SAFE_ROWS_PER_WEIGHT = 100  # with more, validation cannot tell overfitting from its own noise
# Reweighting z0's prior. More turns fit it closer, and compound the noise in the normalisers. The
# spare rows are spread evenly; with fewer, an empty cell punishes new rows more.
REWEIGHTING_TURNS, REWEIGHTING_ROWS, SPARE_ROWS = 2, 4096, 10
REWEIGHTING_BLUR = 0.15  # share of an axis, times n_rows^(-1/6); less follows single rows
MATCHING_STEPS, MATCHING_RATE = 30, 0.05  # the same for a layer of spins
LEAST_REWEIGHTING_VALIDATION = 20  # fewer rows could not show a gain
CHECKED_CELLS = 2**16  # more make validation steadier, and slower
VALIDATION_EFFORT = 1 / 8


def costly_particles(n_units: int) -> int:
    """Where each particle anneals a machine of its own, at a cost that grows with the width."""
    return 256 if n_units <= 32 else 128 if n_units <= 128 else 64


def costly_points(n_units: int) -> int:
    """Where each shared point needs a normaliser. A narrow row suits a wide patch of them."""
    return 256 if n_units <= 20 else 512 if n_units <= 48 else N_SHARED_POINTS


def automatic_steps(n_units: int, n_rows: float, row_cost: float) -> int:
    """More steps gain likelihood on large tables, where early stopping guards them."""
    most = np.clip(12_000 / row_cost, 1500, 6000)
    return int(np.clip(4.5 * np.clip(n_units / 16, 1, 4) ** 0.5 * n_rows**0.8, 50, most))


def automatic_rate(n_layers: int, n_rows: float) -> float:
    """A single layer can take long steps, until their noise exceeds that of the rows. It then
    drives gamma up, where the likelihood is flatter."""
    return 0.01 if n_layers > 1 else float(np.clip(0.05 * (500 / n_rows) ** 0.2, 0.01, 0.05))


def automatic_batch_size(n_units: int, row_cost: float) -> int:
    """Small steps cost Python's overhead, and large ones waste rows on a gradient already known."""
    return 512 if n_units <= 32 and row_cost == 1 else 256 if row_cost < 2 else 128


def prior_weight(n_rows: float, progress: float, trust: float, n_inputs: int) -> float:
    """What the priors weigh against one row, at a share `progress` of the way through training.

    They loosen as training goes on, the further the more rows there are, so validation picks their
    strength. They are stronger with less `trust` that the columns depend on each other. Many
    inputs on few rows are easy to memorise.
    """
    doubt = 1 + 30 * (1 - trust)
    doubt *= 1 + min(20 * n_inputs / n_rows, 10) ** 2
    return doubt * min(1, 200 / n_rows) ** (0.6 + 1.6 * progress) / n_rows


def automatic_particles(n_features: int) -> int:
    """Of the importance-weighted bound under a lone Gaussian z0, whose ELBO starves rare groups. A
    wide table pins z0 down, and there they would only cost time."""
    return int(np.clip(64 // n_features, 1, 8))


def label_scale(n_features: int, n_labels: float) -> float:
    """What a label weighs at `label_weight=1`. Columns overlap, so it grows more slowly than they,
    and it shrinks where an encoder has enough columns to memorise the labels."""
    return 2 * n_features**0.5 / (1 + (n_features / n_labels) ** 2)


def dropout(n_features: int, n_rows: float) -> float:
    """More stops encoders from memorising the rows of a wide table, and loosens the bound."""
    return 0.4 * np.clip(np.log10(n_features / 40), 0, 1) / (1 + 0.08 * n_rows / n_features)
