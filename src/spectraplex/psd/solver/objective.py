"""The objective as a function of the Burer–Monteiro factor: its gradient and its line search.

The variables x are the factor U and the roots of the fitted floor, packed in one real vector.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spectraplex.psd.algebra import real_inner_product, real_view, squared_norm
from spectraplex.psd.chunk import Iterate, Line, create_key
from spectraplex.psd.losses import SQUARED_LOSS, Loss
from spectraplex.psd.measurements import Measurements
from spectraplex.psd.solver import reductions
from spectraplex.psd.solver.line_search import Slope, find_first_minimum
from spectraplex.psd.solver.options import SolverTuning
from spectraplex.psd.solver.whitening import Whitening

# Replaces zero where a slope is divided by the step.
_TINY_STEP = 1e-20
# A rise of the objective along a line by less than this fraction may be rounding error.
_VALUE_RTOL = 1e-6
_NO_FLOOR = np.zeros(0)


class Factorization(NamedTuple):
    """Σ = U diag(signs) Uᴴ plus the fitted floor, in the form of an `Iterate` of scale 1."""

    factor: np.ndarray
    signs: np.ndarray | None = None
    floor_roots: np.ndarray = _NO_FLOOR


class Evaluation(NamedTuple):
    """An iterate with its objective value and packed gradient.

    `shift` is the multiple of I in the gradient with respect to Σ: the penalty, or the Lagrange
    multiplier of the trace.
    """

    iterate: Iterate
    value: float
    gradient: np.ndarray
    shift: float

    @property
    def solution(self) -> Factorization:
        iterate = self.iterate
        if iterate.scale == 1:
            return Factorization(iterate.factor, iterate.signs, iterate.floor_roots)
        scale = math.sqrt(iterate.scale)
        return Factorization(scale * iterate.factor, iterate.signs, scale * iterate.floor_roots)


def pack(factor: np.ndarray, floor_roots: np.ndarray) -> np.ndarray:
    vector = real_view(factor).ravel()
    return np.concatenate([vector, floor_roots]) if floor_roots.size else vector


def unpack(vector: np.ndarray, template: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the factor, with the template's shape and dtype, and of the floor roots."""
    length = template.nbytes // 8
    return vector[:length].view(template.dtype).reshape(template.shape), vector[length:]


@dataclass(frozen=True)
class Objective:
    """The mean loss of X(Σ + floor · I), plus alpha · ‖U‖², for Σ = UUᴴ plus a fitted floor.

    With the squared loss these are equations (7), (11) and (17) of Slawski, Li and Hein.

    Attributes:
        floor_count: The number of fitted floor values: 0, 1 or m.
        is_signed: Whether Σ = U diag(±1) Uᴴ. The least ‖U‖² is then the nuclear norm of Σ, which
            gives equation (10).
        trace: If given, Σ is rescaled to this trace, which meets the constraint for every x.
        trace_whitening: If given, the trace is that in these whitened coordinates.
        offset: Added to the objective.
        constant: Added to it in reports only.
    """

    data: Measurements
    loss: Loss = SQUARED_LOSS
    alpha: float = 0.0
    floor: float = 0.0
    floor_count: int = 0
    is_signed: bool = False
    trace: float | None = None
    trace_whitening: Whitening | None = None
    offset: float = 0.0
    constant: float = 0.0

    def evaluate_start(self, start: Factorization, use_float32: bool = False) -> Evaluation:
        factor = np.ascontiguousarray(start.factor)
        roots = start.floor_roots if start.floor_roots.size else np.zeros(self.floor_count)
        if self.trace is not None:
            scale = math.sqrt(self.trace / (self._compute_trace(factor, roots) or 1.0))
            factor = scale * factor
            roots = scale * roots
        iterate = Iterate(
            create_key(), factor, start.signs, roots, self.loss, self.floor, use_float32=use_float32
        )
        return self.evaluate(self._update_loss(iterate, None))

    def evaluate(self, iterate: Iterate) -> Evaluation:
        multiplier = 2 * iterate.scale / self.data.total_weight
        roots = iterate.floor_roots
        if self.floor_count:
            loss, product, floor_slopes = self.data.sum(reductions.sum_loss_and_gradients, iterate)
            floor_gradient = multiplier * floor_slopes * roots
        else:
            loss, product = self.data.sum(reductions.sum_loss_and_gradient, iterate)
            floor_gradient = roots
        value = self._normalize_loss(loss, iterate)
        factor_gradient = np.multiply(product, multiplier, order="C")
        if iterate.signs is not None:
            factor_gradient *= iterate.signs
        if self.alpha:
            value += self.alpha * iterate.scale * squared_norm(iterate.factor)
            factor_gradient += 2 * self.alpha * iterate.scale * iterate.factor
        gradient = pack(factor_gradient, floor_gradient)
        shift = 0.0
        if self.trace is not None:
            shift = -float(gradient @ pack(iterate.factor, roots)) / (2 * self.trace)
            gradient += 2 * iterate.scale * shift * self.compute_trace_normal(iterate.factor, roots)
        return Evaluation(iterate, value, gradient, self.alpha + shift)

    def get_reported_value(self, evaluation: Evaluation) -> float:
        return evaluation.value + self.constant

    def compute_trace_normal(self, factor: np.ndarray, floor_roots: np.ndarray) -> np.ndarray:
        """Return half the packed gradient of the trace."""
        if whitening := self.trace_whitening:
            factor = np.ascontiguousarray(whitening.unwhiten_gradient(whitening.whiten(factor)))
        return pack(factor, floor_roots)

    def search_line(
        self, origin: Evaluation, direction: np.ndarray, tuning: SolverTuning, grows: bool = False
    ) -> Iterate:
        """Return the first minimum along the packed direction; its step is 0 if there is none.

        `grows` says that the direction is in columns where U is zero, so that the objective is a
        function of the squared step.
        """
        iterate = origin.iterate
        line = Line(create_key(), iterate, *unpack(direction, iterate.factor))
        path = _LinePath(self, line, direction)
        if self.loss.is_quadratic:
            compute_slope = path.create_exact_slope()
            rtol = tuning.exact_slope_rtol
        else:
            compute_slope = path.create_reduced_slope(origin.value)
            rtol = tuning.inexact_slope_rtol
        if grows:

            def compute_growth_slope(square: float) -> float:
                step = square**0.5 + _TINY_STEP
                return compute_slope(step) / step

            square = find_first_minimum(compute_growth_slope, compute_growth_slope(0.0), rtol)
            return path.create_iterate(square**0.5 + _TINY_STEP * bool(square))
        is_exact = self.loss.is_quadratic
        initial_slope = compute_slope(0.0) if is_exact else float(origin.gradient @ direction)
        return path.create_iterate(find_first_minimum(compute_slope, initial_slope, rtol))

    def _compute_trace(self, factor: np.ndarray, floor_roots: np.ndarray) -> float:
        return float(pack(factor, floor_roots) @ self.compute_trace_normal(factor, floor_roots))

    def _update_loss(self, iterate: Iterate, line: Line | None) -> Iterate:
        """Return the iterate with any parameter of its loss that depends on the predictions."""
        return iterate

    def _normalize_loss(self, loss: float, iterate: Iterate) -> float:
        return loss / self.data.total_weight + self.offset


class _LinePath:
    """The objective along one line, on which ‖U‖² and the unscaled trace are quadratics."""

    def __init__(self, objective: Objective, line: Line, direction: np.ndarray) -> None:
        self.objective = objective
        self.line = line
        self.trial = origin = line.origin
        self.penalty = self.growth = (0.0, 0.0, 0.0)
        if objective.alpha:
            weight = objective.alpha * origin.scale
            self.penalty = (
                weight * squared_norm(origin.factor),
                2 * weight * real_inner_product(origin.factor, line.factor_direction),
                weight * squared_norm(line.factor_direction),
            )
        if objective.trace is not None:
            normal = objective.compute_trace_normal(line.factor_direction, line.floor_direction)
            weight = origin.scale / objective.trace
            linear = 2 * weight * float(pack(origin.factor, origin.floor_roots) @ normal)
            self.growth = (0.0, linear, weight * float(direction @ normal))

    def create_iterate(self, step: float) -> Iterate:
        origin = self.line.origin
        roots = origin.floor_roots
        return self._create_trial(step)._replace(
            factor=origin.factor + step * self.line.factor_direction,
            floor_roots=roots + step * self.line.floor_direction if roots.size else roots,
        )

    def create_exact_slope(self) -> Slope:
        """Return the squared loss's slope, from one reduction for the whole line."""
        gram = self.objective.data.average(reductions.sum_line_gram, self.line)
        _, linear, quadratic = self.growth
        if self.objective.trace is not None:
            # Multiplied by the growth of the trace, the residual is again a quadratic in the step.
            scale = self.line.origin.scale
            mixing = np.array(
                [
                    [1, 0, 0, 0],
                    [linear, scale, 0, -scale * linear],
                    [quadratic, 0, scale, -scale * quadratic],
                ]
            )
            gram = mixing @ gram @ mixing.T
        (rr, ra, rb), (_, aa, ab), (_, _, bb) = gram[:3, :3].tolist()
        second = 2 * rb + aa
        if self.objective.trace is None:
            first = ra + self.penalty[1]
            second += 2 * self.penalty[2]
            return lambda step: first + step * (second + step * (3 * ab + 2 * step * bb))

        def compute_slope(step: float) -> float:
            growth = 1 + step * (linear + step * quadratic)
            squares = rr + step * (2 * ra + step * (second + step * (2 * ab + step * bb)))
            cubic = ra + step * (second + step * (3 * ab + 2 * step * bb))
            slope = (cubic - squares * (linear + 2 * step * quadratic) / growth) / growth**2
            return slope + self._evaluate_penalty(step)[1]

        return compute_slope

    def create_reduced_slope(self, initial_value: float) -> Slope:
        """Return any loss's slope, from one reduction for each step."""
        data = self.objective.data
        _, linear, quadratic = self.growth

        def compute_slope(step: float) -> float:
            trial = self._create_trial(step)
            sums = data.sum(reductions.sum_trial_terms, trial, self.line, bool(quadratic))
            loss, first, second, radial = sums.tolist()
            growth_rate = (linear + 2 * step * quadratic) / (1 + step * (linear + step * quadratic))
            slope = trial.scale * (first + 2 * step * second - growth_rate * radial)
            penalty, penalty_slope = self._evaluate_penalty(step)
            slope = slope / data.total_weight + penalty_slope
            value = self.objective._normalize_loss(loss, trial) + penalty
            # A step that raises the objective has passed a minimum, or left the domain.
            return slope if value <= initial_value * (1 + _VALUE_RTOL) else math.inf

        return compute_slope

    def _evaluate_penalty(self, step: float) -> tuple[float, float]:
        """Return the penalty's value and slope."""
        constant, first, second = self.penalty
        _, linear, quadratic = self.growth
        growth = 1 + step * (linear + step * quadratic)
        value = (constant + step * (first + step * second)) / growth
        return value, (first + 2 * step * second - value * (linear + 2 * step * quadratic)) / growth

    def _create_trial(self, step: float) -> Iterate:
        """Return the iterate at this step, still with the origin's variables."""
        if self.trial.line_key != self.line.key or self.trial.step != step:
            origin = self.line.origin
            scale = origin.scale / (1 + step * (self.growth[1] + step * self.growth[2]))
            trial = origin._replace(
                key=create_key(), scale=scale, line_key=self.line.key, step=step
            )
            self.trial = self.objective._update_loss(trial, self.line)
        return self.trial
