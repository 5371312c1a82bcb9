import numpy as np
import pytest
from scipy.special import kl_div

from spectraplex.psd.kernels.poisson import evaluate_poisson


@pytest.mark.parametrize("log_range", [0.5, 5, 300])
def test_kernel_matches_scipy(log_range):
    rng = np.random.default_rng(0)
    means, y = np.exp(rng.uniform(-log_range, log_range, (2, 101)))
    y[::3] = 0
    weights = rng.integers(0, 3, 101) / np.maximum(means, y)
    derivatives = np.empty(101)
    value = evaluate_poisson(means, y, weights, derivatives)
    assert value == pytest.approx(weights @ kl_div(y, means), rel=1e-13)
    np.testing.assert_allclose(derivatives, weights * (1 - y / means), rtol=1e-12)


def test_small_residual_keeps_its_relative_accuracy():
    value = evaluate_poisson(np.array([1 + 2.0**-40]), np.ones(1), np.ones(1), np.empty(1))
    assert value == pytest.approx(2.0**-81, rel=1e-11, abs=0)
