"""The problems and baselines that the benchmark targets are stated against.

Changing what this package computes changes the targets. It does not import spectraplex. Other
solvers (gpfit, CVXPY, Pymanopt, Qiskit Experiments) are imported on the first call, so call them
once before timing. On its first import, gpfit runs GPkit's self-tests and may print errors about
a solver license; they do not affect its fits.
"""

from collections.abc import Callable

import numpy as np

type Array = np.ndarray
type Predictor = Callable[[Array], Array]
