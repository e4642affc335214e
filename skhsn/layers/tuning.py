"""The constants of networks, Gaussians and starting points that were tuned on validation rows.

A pair is the precisions of the priors on (the part of an output that is common to all parents, the
part that varies with them). Stronger priors are safer on short tables, and cost likelihood there.
"""

# Networks.
HIDDEN_PRECISION = 1.0  # higher keeps hidden units random features
GAINS = {"tanh": 2.0, "relu": 2**0.5}  # lower leaves tanh units linear, and so all alike
JITTER = 0.1  # breaks symmetry; more would fix the latent states' roles too early
REFERENCE_WIDTH = 20  # wider layers take smaller steps, so that their outputs move as much
ENCODER_PRIOR = (0.1, 0.1)  # weak, as a poor encoder loosens the bound
# Below an observed z0, which cannot be bent to fit each row, the location needs less holding.
OBSERVED_OFFSET_FACTOR, OBSERVED_VARIATION = 0.02, 0.5

# Gaussian and mixed layers.
MEAN_PRIOR = (10.0, 60.0)
SCALE_PRIOR = (100.0, 1000.0)
OFF_DIAGONAL_PRIOR = (300.0, 5000.0)
# Along a full covariance's thin directions, tiny shifts would take the states from the components.
FULL_MEAN_PRIOR = (10.0, 500.0)
MIXED_LOCATION_PRIOR = (10.0, 20.0)
MIXED_SCALE_PRIOR = (30.0, 300.0)
LEAST_UNEXPLAINED = 0.3  # of an ordered column at the start; less is slow to undo if it is wrong
RIDGE = 0.003  # the least initial variance; less lets a collinear column freeze the fit
MAX_LOG_SCALE = 4.0  # a column of repeated values would otherwise drive its variance to zero
MAX_CONDITIONAL_SIZE = 24  # beyond, machines share their correlations: cheaper, and less flexible
MAX_AUTO_FULL_SIZE = 64  # beyond, a full covariance costs more time than it gains

# Starting points.
LATENT_LOADING = 0.8  # how closely a latent unit follows its parent; near 1 it cannot move
# Many spins above a Gaussian stay soft, and learn slowly: sharp ones would fit a little better, and
# keep only the sign of each axis. Faster, their couplings order them, and the axes merge into one.
SOFT_LOADING, SOFT_RATE = 0.25, 0.005
SPIN_LOADING = 0.85  # a few states leave the rest of a component to the layer below them
SIGNAL_FLOOR = 0.03  # share of a component's variance that counts as signal, however weak it looks
