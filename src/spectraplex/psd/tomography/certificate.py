"""A bound on the distance from the maximum likelihood, for multinomial counts n.

For any u >= 0 and Hermitian Λ, Jensen's inequality bounds the log-likelihood of every physical
matrix, relative to probabilities p, by tr Λ − Σ n + d_in · λmax(X*(u) − Λ ⊗ I) − Σ n log(u·p/n).
At u = n/p this is first order in the error, as the solver's gap is. Moving u, so that X*(u) meets
the optimality conditions, makes it second order.
"""

from dataclasses import dataclass

import numpy as np

from spectraplex.psd.algebra import conjugate_transpose, hermitian_part
from spectraplex.psd.tomography.design import PauliSettings, multiply_rowwise
from spectraplex.psd.tomography.experiment import Experiment
from spectraplex.psd.tomography.linear import LinearInversion


@dataclass(frozen=True)
class CertificateOptions:
    """The cost of the bound.

    Attributes:
        target_gap: A gap in nats that is statistically negligible, and so is not refined.
        max_iter: The corrections of u. More than one is needed only where u reaches its bound.
        min_fraction: The lower bound on u, as a fraction of n/p.
    """

    target_gap: float = 1.0
    max_iter: int = 2
    min_fraction: float = 0.1


def refine_gap(experiment: Experiment, matrix: np.ndarray, gap: float) -> float:
    """Return a bound in nats, at most `gap`, for a matrix whose partial trace is the identity."""
    options = CertificateOptions()
    design = experiment.design
    is_multinomial = experiment.exposure is None
    if gap <= options.target_gap or not is_multinomial or not isinstance(design, PauliSettings):
        return gap
    input_size = experiment.input_size
    inversion = LinearInversion(design, experiment.shots)
    counts = experiment.counts.ravel()
    dual = ratios = counts / design.apply(matrix).clip(1e-300)
    is_observed = counts > 0
    gradient = design.adjoint(ratios)
    blocks = (gradient @ matrix).reshape((input_size, design.size // input_size) * 2)
    multiplier = hermitian_part(blocks.trace(axis1=1, axis2=3))  # Λ, whose trace is Σ n
    shift = multiply_rowwise(multiplier[None], np.eye(blocks.shape[1])[None])[0]
    curvature = counts.sum() / input_size**2
    for _ in range(options.max_iter):
        # At the optimum, Λ ⊗ I − X*(u) is the positive part of this matrix.
        values, vectors = np.linalg.eigh(shift - gradient - curvature * matrix)
        expected = shift - (vectors * values.clip(0)) @ conjugate_transpose(vectors)
        dual = dual + inversion.compute_scores(expected - gradient)
        dual = np.maximum(dual, options.min_fraction * ratios)
        gradient = design.adjoint(dual)
        quotients = np.divide(dual, ratios, out=np.ones_like(dual), where=is_observed)
        bound = input_size * np.linalg.eigvalsh(gradient - shift)[-1] - counts @ np.log(quotients)
        if bound >= gap:
            break
        gap = max(0.0, float(bound))
        if gap <= options.target_gap:
            break
    return gap
