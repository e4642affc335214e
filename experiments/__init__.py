"""The paper's experiments, and three that it lacks. Run each as ``python -m experiments.NAME``.

    synthetic        Fig. 2A          higher_order     Fig. 4
    expression       Fig. 2B          quantum_gain     where a transverse field helps
    continuous       section 3.1      trotter_error    how the error falls with the slices
    classification   Table 1          gamma_recovery   how many rows identify gamma
    gamma_by_gene    Fig. 2C

Figs. 3B and 3C are examples/plot_auxiliary_energy.py. The scripts need matplotlib and pandas.
"""
