"""The input and the output of the solvers."""

from typing import NamedTuple

import numpy as np

from spectraplex.convex.nonparametric.losses import SeparableLoss
from spectraplex.core.report import TerminationReason


class RegressionProgram(NamedTuple):
    """Minimise loss(f(X)) over convex f whose slopes lie from `lower` to `upper`.

    Attributes:
        X: Distinct, sorted, standardised rows, shape (n, d).
        loss: A function of the n fitted values.
        lower: The lower limits on the slopes, <= 0, shape (d,).
        upper: The upper limits, >= 0 and above `lower`.
        fit_intercept: If False, every plane passes through the origin, and rows are distinct rays.
    """

    X: np.ndarray
    loss: SeparableLoss
    lower: np.ndarray
    upper: np.ndarray
    fit_intercept: bool


class PlaneSolution(NamedTuple):
    """f(x) = max(slopes @ x + intercepts), its values at the rows, and each iteration's loss."""

    slopes: np.ndarray
    intercepts: np.ndarray
    values: np.ndarray
    history: list[float]
    termination_reason: TerminationReason
