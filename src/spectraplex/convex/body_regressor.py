"""The estimator for a convex body, from values of its support function."""

from typing import Literal, Self

from spectraplex.convex.estimators import SpectrahedralRegressor
from spectraplex.convex.model.spectratope import Spectratope
from spectraplex.core.exceptions import Message
from spectraplex.core.typing import DataLike
from spectraplex.core.validation import RandomState

_PARENT = SpectrahedralRegressor()


class SpectratopeRegressor(SpectrahedralRegressor):
    """Fits a convex body to values of its support function, in any dimension.

    This is the positively homogeneous case of problem (3) of *Spectrahedral Regression*: the
    support function is λmax(A₁u₁ + … + A_d u_d), with m = `size` and k = `block_size`. The settings
    that are not described here, and `function_` and `report_`, are `SpectrahedralRegressor`'s.

    Args:
        size: The size of the matrices, or "auto" to search.
        block_size: The size of their diagonal blocks: 1 gives a polytope, and 2 the convex hull of
            ellipses. None means `size`, or with "auto" any.

    Attributes:
        body_: The result, a `Spectratope`.

    Example:
        >>> import numpy as np
        >>> U = np.random.default_rng(0).standard_normal((100, 2))
        >>> disc = SpectratopeRegressor().fit(U, np.linalg.norm(U, axis=1)).body_
        >>> round(disc.volume(), 3)
        3.142
    """

    body_: Spectratope

    def __init__(
        self,
        *,
        size: int | Literal["auto"] = "auto",
        block_size: int | None = None,
        loss: Literal["squared", "huber"] = "squared",
        bound: Literal["upper", "lower"] | None = None,
        n_init: int | Literal["auto"] = "auto",
        tol: float = _PARENT.tol,
        max_iter: int = _PARENT.max_iter,
        n_jobs: int | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        warm_start: bool = False,
        verbose: bool | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(
            size=size,
            block_size=block_size,
            n_terms=1,
            fit_intercept=False,
            loss=loss,
            bound=bound,
            n_init=n_init,
            tol=tol,
            max_iter=max_iter,
            n_jobs=n_jobs,
            device=device,
            warm_start=warm_start,
            verbose=verbose,
            random_state=random_state,
        )

    def fit(self, X: DataLike, y: DataLike, sample_weight: DataLike | None = None) -> Self:
        """Fit to directions X, shape (n, d), of any length, and their support values y, shape (n,).

        Returns:
            This estimator.

        Raises:
            ValueError: If a setting or an input is invalid.
        """
        super().fit(X, y, sample_weight)
        self.body_ = Spectratope(self.function_)
        return self

    def _warn_of_shape(self, message: Message) -> None:
        advice = (
            "no convex body has these support values, which look concave; check that each is the "
            "maximum of u·x over the body, and not its negative"
        )
        super()._warn_of_shape(Message(advice))
