"""The fitted attributes that scikit-learn expects of every estimator."""

from collections.abc import Sequence

import numpy as np


def set_feature_attributes(
    estimator: object, feature_count: int, feature_names: Sequence[str] | None
) -> None:
    """Set `n_features_in_`, and set or remove `feature_names_in_`."""
    attributes = vars(estimator)
    attributes["n_features_in_"] = feature_count
    attributes.pop("feature_names_in_", None)
    if feature_names is not None:
        attributes["feature_names_in_"] = np.array(feature_names, dtype=object)
