from skhsn.samplers.annealer import AnnealerSampler
