"""Anderson acceleration of a fixed-point iteration (type II; Walker and Ni, 2011)."""

import numpy as np

from spectraplex.psd.algebra import real_view


class AndersonAccelerator:
    """Combines the last `depth` + 1 iterates so as to minimize the linearized residual."""

    def __init__(self, depth: int, like: np.ndarray) -> None:
        flat = real_view(like).ravel()
        self._residual_differences = np.empty((depth, flat.size), flat.dtype)
        self._image_differences = np.empty_like(self._residual_differences)
        self._gram = np.zeros((depth, depth))
        self._count = 0
        self._previous: tuple[np.ndarray, np.ndarray] | None = None

    def reset(self) -> None:
        self._count = 0
        self._previous = None

    def extrapolate(self, image: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Return the next point, from the unaccelerated one and the residual that led to it."""
        flat_image = real_view(image).ravel()
        flat_residual = real_view(residual).ravel()
        previous = self._previous
        self._previous = flat_image, flat_residual
        if previous is None:
            return image
        index = self._count % len(self._gram)
        self._count += 1
        used = min(self._count, len(self._gram))
        np.subtract(flat_image, previous[0], out=self._image_differences[index])
        np.subtract(flat_residual, previous[1], out=self._residual_differences[index])
        differences = self._residual_differences[:used]
        self._gram[index, :used] = self._gram[:used, index] = differences @ differences[index]
        gram = self._gram[:used, :used]
        # The ridge bounds the coefficients where the residual is constant.
        ridge = 1e-7 * gram.diagonal() + 1e-10 * float(flat_residual @ flat_residual) + 1e-300
        coefficients = np.linalg.solve(gram + np.diag(ridge), differences @ flat_residual)
        correction = coefficients.astype(flat_residual.dtype) @ self._image_differences[:used]
        return image - correction.view(image.dtype).reshape(image.shape)
