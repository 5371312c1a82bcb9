"""What fitted states and processes share: fidelities and confidence intervals."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div

from spectraplex.backends.blas import limit_blas_threads
from spectraplex.core.exceptions import InputError, InputTypeError, Parameter
from spectraplex.core.validation import RandomState, check_number, create_generator
from spectraplex.psd.tomography.bootstrap import compute_bootstrap_interval
from spectraplex.psd.tomography.design import PauliSettings
from spectraplex.psd.tomography.experiment import Experiment
from spectraplex.psd.tomography.fitting import TomographySettings
from spectraplex.psd.tomography.functionals import compute_fidelity
from spectraplex.psd.tomography.linear import compute_witness_interval
from spectraplex.psd.tomography.report import TomographyReport


@dataclass(frozen=True, eq=False)
class TomographyResult(ABC):
    """A fitted density matrix or Choi matrix, with the experiment that its intervals simulate."""

    report: TomographyReport
    _matrix: np.ndarray = field(repr=False)
    _experiment: Experiment = field(repr=False)
    _settings: TomographySettings = field(repr=False)
    _rate: float = field(repr=False)
    white_noise: float

    @property
    def labels(self) -> tuple[str, ...]:
        """The label of each row and column, such as "01", "HV" or, for a process, "0→1"."""
        return self._experiment.labels

    @property
    def fitted(self) -> np.ndarray:
        """The fitted mean of each count: in the input's order, or by sorted setting and outcome."""
        return self._experiment.predict_counts(self._rate * self._matrix).T.ravel()

    @property
    def residuals(self) -> np.ndarray:
        """The signed root of each count's deviance, which is about standard normal."""
        observed = self._experiment.counts.T.ravel().clip(0)
        fitted = np.maximum(self.fitted, 1e-12 * observed)
        return np.sign(observed - fitted) * np.sqrt(2 * kl_div(observed, fitted).clip(0))

    @abstractmethod
    def _factorize_target(self, target: ArrayLike) -> np.ndarray:
        """Return a factor of the target's density matrix or normalized Choi matrix."""

    def fidelity(self, target: ArrayLike) -> float:
        """Return (tr √(√σ ρ √σ))², which is ⟨ψ|ρ|ψ⟩ for a pure target ψ.

        Args:
            target: For a state, a vector or a density matrix. For a process, a unitary, a Choi
                matrix or a Qiskit operator; the result is then the process fidelity, which is the
                fidelity of the Choi matrices scaled to trace 1.

        Raises:
            ValueError: If the target has another dimension, or is not physical.
        """
        return compute_fidelity(self._matrix, self._factorize_target(target))

    def fidelity_interval(
        self, target: ArrayLike, level: float = 0.95, *, random_state: RandomState = 0
    ) -> tuple[float, float]:
        """Return a confidence interval for the true fidelity, which allows for shot noise.

        For Pauli measurements that bound the fidelity to a pure target, it needs no refit.
        Otherwise it is that of `compute_interval`. It always contains `fidelity(target)`.

        Args:
            target: As for `fidelity`.
            level: The coverage probability, between 0 and 1.
            random_state: Seeds the simulations.

        Raises:
            ValueError: If the target is invalid, or the numbers of events are unknown.
        """
        check_number("level", level, upper=1, strict=True)
        factor = self._factorize_target(target)
        experiment = self._experiment
        experiment.check_noise_model()
        design = experiment.design
        interval = None
        if (
            factor.shape[1] == 1
            and isinstance(design, PauliSettings)
            and experiment.exposure is None
        ):
            with limit_blas_threads():
                interval = compute_witness_interval(
                    design, experiment.counts, factor[:, 0], experiment.input_size, level
                )
        if interval is None:
            function = functools.partial(compute_fidelity, target_factor=factor)
            return self.compute_interval(function, level, bounds=(0, 1), random_state=random_state)
        estimate = compute_fidelity(self._matrix, factor)
        return min(interval[0], estimate), max(interval[1], estimate)

    def compute_interval(
        self,
        function: Callable[[np.ndarray], float],
        level: float = 0.95,
        *,
        bounds: tuple[float, float] = (-math.inf, math.inf),
        random_state: RandomState = 0,
    ) -> tuple[float, float]:
        """Return a confidence interval for a function of the true matrix, by a bootstrap.

        It corrects the bias of the fit, takes up to 60 refits of simulated counts, and always
        contains the function's value at the fit.

        Args:
            function: Maps a density matrix, or a process's Choi matrix, to a real number.
            level: The coverage probability, between 0 and 1.
            bounds: The range of the function. The interval is clipped to it, and is all of it if
                the measurements do not identify the matrix.
            random_state: Seeds the simulations.

        Raises:
            ValueError: If the function does not return a finite real number, or the numbers of
                events are unknown.
        """
        check_number("level", level, upper=1, strict=True)
        if not callable(function):
            raise InputTypeError(Parameter("function"), " must be a function of the matrix")
        rng = create_generator(random_state)
        self._experiment.check_noise_model()

        def evaluate_function(matrix: np.ndarray) -> float:
            value = np.asarray(function(matrix.copy()))
            if (
                value.size != 1
                or not np.isfinite(value)
                or abs(value.imag) > 1e-9 * (1 + abs(value))
            ):
                raise InputError(
                    Parameter("function"),
                    f" returned {value}; it must return one finite real number",
                )
            return float(value.real.item())

        estimate = evaluate_function(self._matrix)
        lower, upper = bounds
        if self.report.identified:
            with limit_blas_threads():
                interval = compute_bootstrap_interval(
                    self._experiment, self._settings, self._matrix, evaluate_function, level, rng
                )
            lower, upper = np.clip(interval, *bounds)
        return float(min(lower, estimate)), float(max(upper, estimate))
