"""R² with the same pairing of rows as `fit`."""

from collections.abc import Callable

from sklearn.base import RegressorMixin

from spectraplex.backends.sources import is_dask, load_paired_rows
from spectraplex.core.typing import DataLike


class PairedRegressorMixin(RegressorMixin):
    """scikit-learn's mixin, which would ignore indexes and compute Dask's X and y separately."""

    predict: Callable[..., DataLike]

    def score(self, X: object, y: DataLike, sample_weight: DataLike | None = None) -> float:
        """Return the coefficient of determination, R², of `predict(X)`.

        Raises:
            ValueError: If the indexes of X, y and `sample_weight` order the same labels
                differently.
        """
        from sklearn.metrics import r2_score

        if is_dask(X) and is_dask(predicted := self.predict(X)):  # only the predictions are loaded
            predicted, y, weights = load_paired_rows(X=predicted, y=y, sample_weight=sample_weight)
        else:
            X, y, weights = load_paired_rows(X=X, y=y, sample_weight=sample_weight)
            predicted = self.predict(X)
        return r2_score(y, predicted, sample_weight=weights)
