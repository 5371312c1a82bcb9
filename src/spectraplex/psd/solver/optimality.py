"""The gradient with respect to Σ at an iterate, and its spectra for an optimality check."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from spectraplex.core.typing import Array
from spectraplex.psd.algebra import draw_gaussian
from spectraplex.psd.solver import reductions
from spectraplex.psd.solver.objective import Evaluation, Objective
from spectraplex.psd.solver.spectrum import (
    GradientSpectrum,
    decompose_gradient,
    estimate_gradient_spectrum,
)
from spectraplex.psd.solver.whitening import Whitening


@dataclass(frozen=True)
class MatrixGradient:
    """G = ±X*(g)/n + shift · I in whitened coordinates, with one sign for each sign of column."""

    objective: Objective
    current: Evaluation
    whitening: Whitening
    use_float32: bool

    def decompose(self) -> list[GradientSpectrum]:
        """Form G, and return its complete spectra."""
        matrix = self.whitening.whiten_matrix(self._multiply_loss_gradient)
        shifted: Array | float = 0.0
        if shift := self.current.shift:
            is_whitened = self.objective.trace_whitening is not None
            identity = np.eye(self.whitening.size) if is_whitened else self.whitening.gram
            shifted = shift * np.asarray(identity, like=matrix)
        return [decompose_gradient(part, sign * matrix + shifted) for sign, part in self._split()]

    def estimate(
        self,
        widths: list[int],
        step_count: int,
        previous: list[GradientSpectrum],
        rng: np.random.Generator,
    ) -> list[GradientSpectrum]:
        """Return spectra with `widths` lowest eigenpairs, by Lanczos from the previous ones."""
        size = self.whitening.size
        spectra = []
        for index, (sign, part) in enumerate(self._split()):
            guesses = draw_gaussian(rng, (size, widths[index]), part.dtype)
            if previous and guesses.size:
                known = previous[index].get_descent_directions(widths[index])
                guesses[:, : known.shape[1]] += 10 * math.sqrt(size) * known
            guesses = self.whitening.project(guesses)
            multiply = functools.partial(self._multiply, sign)
            spectra.append(estimate_gradient_spectrum(part, multiply, guesses, step_count, rng))
        return spectra

    def _split(self) -> list[tuple[int, np.ndarray]]:
        factor, signs, _ = self.current.solution
        factor = self.whitening.whiten(factor)
        return [(1, factor)] if signs is None else [(s, factor[:, signs == s]) for s in (1, -1)]

    def _multiply(self, sign: int, block: np.ndarray) -> np.ndarray:
        block = self.whitening.unwhiten(block)
        product = sign * self._multiply_loss_gradient(block) + self.current.shift * block
        return self.whitening.whiten_gradient(product)

    def _multiply_loss_gradient(self, block: Array | None) -> Array:
        data = self.objective.data
        iterate = self.current.iterate._replace(use_float32=self.use_float32)
        return data.average_product(reductions.multiply_gradient, iterate, block)
