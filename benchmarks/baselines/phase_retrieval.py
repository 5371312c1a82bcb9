"""Phase retrieval problems, with PhaseLift, Wirtinger flow and Hanser's algorithm as baselines."""

import numpy as np
from scipy import fft
from scipy.sparse.linalg import LinearOperator, eigsh

from benchmarks.baselines.tomography import draw_unit_vector
from benchmarks.harness import get_data_path


def make_gaussian_problem(size):
    """Return a complex Gaussian A with 6 rows per unknown, the exact intensities and the signal."""
    rng = np.random.default_rng(0)
    A = rng.standard_normal((6 * size, 2 * size)).view(complex)
    signal = draw_unit_vector(rng, size)
    return A, abs(A @ signal) ** 2, signal


def make_coded_diffraction(rng, side, n_masks):
    """Return the operator of Fourier transforms after random octanary masks."""
    shape = (n_masks, side, side)
    masks = rng.choice([1, -1, 1j, -1j], shape) * rng.choice(
        [0.5**0.5, 3**0.5], shape, p=[0.8, 0.2]
    )
    conjugates = masks.conj()

    def apply_forward(image):
        return fft.fft2(masks * image.reshape(side, side), norm="ortho", overwrite_x=True).ravel()

    def apply_adjoint(fields):
        return (conjugates * fft.ifft2(fields.reshape(shape), norm="ortho")).sum(axis=0).ravel()

    return LinearOperator((masks.size, side**2), apply_forward, apply_adjoint, dtype=complex)


def compute_phase_error(signal, truth):
    """Return the relative error, minimized over the global phase."""
    global_phase = np.exp(1j * np.angle(np.vdot(signal, truth)))
    return np.linalg.norm(signal * global_phase - truth) / np.linalg.norm(truth)


def fit_phaselift(A, y):
    """Return the top eigenvector of the minimum-trace PSD solution, through CVXPY and SCS."""
    import cvxpy as cp

    X = cp.Variable((A.shape[1],) * 2, hermitian=True)
    rows = (A[:, :, None] * A.conj()[:, None]).reshape(len(A), -1)
    equalities = cp.real(rows @ cp.vec(X, order="C")) == y
    cp.Problem(cp.Minimize(cp.real(cp.trace(X))), [X >> 0, equalities]).solve(solver="SCS")
    values, vectors = np.linalg.eigh(X.value)
    return vectors[:, -1] * values[-1] ** 0.5


def fit_wirtinger_flow(A, y, step_size, should_stop):
    """Take gradient steps until `should_stop(x, iteration)`; return x and the iteration count.

    Two additions reduce the iteration count: spectral initialization from bounded scores, and a
    diagonal preconditioner from the squared column norms of A.
    """
    size = A.shape[1]
    relative = y / y.mean()
    scores = (relative - 1) / (relative + 0.3)
    squared_norms = A.rmatvec(A @ np.ones(size)).real
    spectral = LinearOperator((size, size), lambda v: A.rmatvec(scores * (A @ v)), dtype=complex)
    norm = (y.sum() / squared_norms.mean()) ** 0.5
    x = norm * eigsh(spectral, 1, which="LA", tol=0.05, v0=np.ones(size, complex))[1][:, 0]
    step_sizes = step_size / (squared_norms * y.mean())
    for iteration in range(600):
        if should_stop(x, iteration) or not np.linalg.norm(x) < 10 * norm:
            break
        fields = A @ x
        x = x - step_sizes * A.rmatvec((fields.real**2 + fields.imag**2 - y) * fields)
    return x, iteration


def load_pupil_problem():
    """Return the operator from a microscope's pupil to 25 defocused fields, and the intensities.

    The optical constants and the background subtraction are those of pyOTF, the source of the data.
    Lengths are in nanometers.
    """
    counts = np.load(get_data_path("microscope_psf.npz"))["counts"]
    intensities = (counts - 1.1 * np.bincount(counts.ravel()).argmax()).clip(0)
    frequencies = fft.fftfreq(counts.shape[1], 130)
    radial = np.hypot(frequencies, frequencies[:, None])
    aperture = radial <= 0.85 / 520
    depths = 300 * (np.arange(len(counts)) - len(counts) // 2)
    defocus = np.exp(2j * np.pi * np.outer(depths, np.sqrt(520.0**-2 - radial[aperture] ** 2)))

    def apply_forward(pupil):
        spectra = np.zeros(counts.shape, complex)
        spectra[:, aperture] = defocus * pupil.ravel()
        return fft.ifft2(spectra, norm="ortho", overwrite_x=True).ravel()

    def apply_adjoint(fields):
        spectra = fft.fft2(fields.reshape(counts.shape), norm="ortho")
        return np.vecdot(defocus, spectra[:, aperture], axis=0)

    A = LinearOperator((counts.size, aperture.sum()), apply_forward, apply_adjoint, dtype=complex)
    return A, fft.ifftshift(intensities, axes=(1, 2)).ravel()


def fit_hanser(A, y, max_iter=200):
    """Return the pupil by Hanser's algorithm: Gerchberg–Saxton projections from a flat pupil.

    AᴴA must be a multiple of the identity. `max_iter` is pyOTF's default.
    """
    pupil = np.ones(A.shape[1], complex)
    plane_count = A.rmatvec(A @ pupil).real.mean()
    magnitudes = np.sqrt(y)
    for _ in range(max_iter):
        fields = A @ pupil
        fields *= magnitudes / np.maximum(abs(fields), 1e-300)
        pupil = A.rmatvec(fields) / plane_count
    return pupil
