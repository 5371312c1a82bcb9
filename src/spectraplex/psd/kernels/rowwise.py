"""Passes over the rows that NumPy would make several times, with temporaries."""

import numpy as np

from spectraplex.backends.jit import kernel


@kernel
def compute_row_products(image: np.ndarray, change: np.ndarray, scale: float) -> np.ndarray:
    """For (n, k) arrays, return scale · (2⟨image, change⟩, ⟨change, change⟩) as (2, n)."""
    products = np.empty((2, image.shape[0]))
    for row in range(image.shape[0]):
        cross = square = image.dtype.type(0)
        for column in range(image.shape[1]):
            cross += image[row, column] * change[row, column]
            square += change[row, column] * change[row, column]
        products[0, row] = 2 * scale * cross
        products[1, row] = scale * square
    return products


@kernel
def scale_rows(image: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return each row of the (n, k) image times its scale."""
    scaled = np.empty_like(image)
    for row in range(image.shape[0]):
        scale = image.dtype.type(scales[row])
        for column in range(image.shape[1]):
            scaled[row, column] = scale * image[row, column]
    return scaled


@kernel
def add_multiple(total: np.ndarray, step: float, change: np.ndarray) -> None:
    """total += step · change, for vectors."""
    multiple = total.dtype.type(step)
    for index in range(len(total)):
        total[index] += multiple * change[index]


@kernel
def evaluate_quadratic(origin: np.ndarray, terms: np.ndarray, step: float, out: np.ndarray) -> None:
    """out = origin + step · terms[0] + step² · terms[1]."""
    for row in range(len(out)):
        out[row] = origin[row] + step * (terms[0, row] + step * terms[1, row])


@kernel
def compute_line_gram(
    residuals: np.ndarray, terms: np.ndarray, unscaled: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the weighted 4 × 4 Gram matrix of the residuals r, the (2, n) terms a and b, and u."""
    rr = ra = rb = ru = aa = ab = au = bb = bu = uu = 0.0
    for row in range(len(weights)):
        w = weights[row]
        r = residuals[row]
        a = terms[0, row]
        b = terms[1, row]
        u = unscaled[row]
        rr += w * r * r
        ra += w * r * a
        rb += w * r * b
        ru += w * r * u
        aa += w * a * a
        ab += w * a * b
        au += w * a * u
        bb += w * b * b
        bu += w * b * u
        uu += w * u * u
    return np.array(((rr, ra, rb, ru), (ra, aa, ab, au), (rb, ab, bb, bu), (ru, au, bu, uu)))


@kernel
def sum_large_residuals(
    predictions: np.ndarray, y: np.ndarray, weights: np.ndarray, threshold: float
) -> np.ndarray:
    """Return the total weight and the ℓ₁ norm of the residuals of at least this magnitude."""
    weight = norm = 0.0
    for row in range(len(y)):
        magnitude = abs(predictions[row] - y[row])
        included = weights[row] if magnitude >= threshold else 0.0
        weight += included
        norm += included * magnitude
    return np.array((weight, norm))
