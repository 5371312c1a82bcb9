"""Weights for noise that grows with the target's mean."""

import numpy as np

from spectraplex.convex.intervals import NoiseScale, fit_noise_scale
from spectraplex.convex.kernels.evaluation import as_read_only
from spectraplex.convex.preprocessing.dataset import Dataset
from spectraplex.convex.preprocessing.training_data import TrainingData
from spectraplex.convex.selection.smoother import KernelSmoother


def estimate_noise_scale(data: TrainingData, pilot: KernelSmoother) -> NoiseScale:
    """Return a constant scale unless the residuals grow with y, and are noise, not misfit."""
    fitted, held_out, leverages = pilot.validation
    y = data.sample.y[: len(fitted)]
    if leverages.mean() > 0.3 or np.std(fitted - y) < 0.05:
        return NoiseScale()
    noise = fit_noise_scale(fitted, held_out - y)
    return noise if (noise.ratio - 1) * data.scaler.scale > 0 else NoiseScale()


def apply_noise_weights(
    data: TrainingData, pilot: KernelSmoother, noise: NoiseScale
) -> TrainingData:
    """Divide the weights by the noise's standard deviation at the pilot's values.

    Dividing by the variance would leave the rows with the largest errors too little influence.
    A row's own target hardly affects its weight, so the fit remains an estimate of the mean.
    """
    sample = data.sample
    weights = _divide_weights(Dataset(*sample[:3]), pilot, noise, 1.0).weights
    return data._replace(
        backend=data.backend.derive(_divide_weights, pilot, noise, weights.sum()),
        sample=sample._replace(weights=as_read_only(weights / weights.sum())),
    )


def _divide_weights(
    rows: Dataset, pilot: KernelSmoother, noise: NoiseScale, total: float
) -> Dataset:
    scales = noise.evaluate(pilot.predict(rows.X))
    return rows._replace(weights=as_read_only(rows.weights / scales / total))
