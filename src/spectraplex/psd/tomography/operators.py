"""Experiments whose measurements are given as kets or effects, in any dimension."""

import functools
from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.formatting import format_count, format_names
from spectraplex.psd.designs.dense import Dense
from spectraplex.psd.designs.quadratic import RankOne
from spectraplex.psd.tomography.columns import InputColumn
from spectraplex.psd.tomography.design import multiply_rowwise
from spectraplex.psd.tomography.experiment import Experiment, check_problem_size

type Operators = ArrayLike | Mapping[str, ArrayLike]
type RightCircular = Literal["H-iV", "H+iV"]

# Operators are often copied with three decimals.
_OPERATOR_TOLERANCE = 2e-3
# Above this order, the solver's check of identifiability is cheaper than a d² × d² eigenproblem.
_MAX_DUAL_FRAME_SIZE = 16


class Effects(Dense):
    """A dense design whose matrices are positive semidefinite."""

    psd_rows = True


def build_polarization_kets(projector: InputColumn, right_circular: RightCircular) -> np.ndarray:
    """Return the ket of each row's polarization letters."""
    phase = -1j if right_circular == "H-iV" else 1j
    kets = np.array([[1, 0], [0, 1], [1, 1], [1, -1], [1, phase], [1, -phase]])
    digits, indices = projector.parse_words("HVDARL")
    return _multiply_letters(kets / np.linalg.norm(kets, axis=1, keepdims=True), digits[indices])


def look_up_operators(projector: InputColumn, operators: Mapping[str, ArrayLike]) -> np.ndarray:
    """Return the operator of each row's label, or the tensor product of those of its letters."""
    table = _read_complex([np.asarray(operator) for operator in operators.values()])
    if table.ndim not in (2, 3):
        raise InputError(Parameter("operators"), " must map each label to one ket or one effect")
    indices = {label: index for index, label in enumerate(operators)}
    words = [[cell] if cell in indices else list(str(cell)) for cell in projector.cells]
    for row, word in enumerate(words):
        if not word or len(word) != len(words[0]) or not all(map(indices.__contains__, word)):
            labels = format_names(list(operators))
            hint = f" ({labels}), or the same number of them in every row"
            raise projector.create_error(row, "use a key of ", Parameter("operators"), hint)
    return _multiply_letters(table, np.array([[indices[key] for key in word] for word in words]))


def create_operator_experiment(
    counts: np.ndarray,
    operators: ArrayLike,
    exposure: np.ndarray | None,
    background: np.ndarray | None,
    alphabet: str | None = None,
) -> Experiment:
    """Return the experiment of counts of shape (n,) or (settings, outcomes).

    `operators` has that shape followed by (d,) or (d, d). `exposure` and `background` have it too.
    """
    table = _read_complex(operators)
    operator_shape = table.shape[counts.ndim :]
    is_square = len(operator_shape) in (1, 2) and len(set(operator_shape)) == 1
    if table.shape[: counts.ndim] != counts.shape or not is_square or operator_shape[0] < 2:
        prefix = ", ".join(map(str, counts.shape))
        raise InputError(
            Parameter("operators"),
            f" has shape {table.shape}; expected one for each count: kets of shape ({prefix}, d) "
            f"or effects of shape ({prefix}, d, d), with d >= 2",
        )
    size = operator_shape[0]
    check_problem_size((size - 1).bit_length(), counts.size, 80 * size ** len(operator_shape))
    are_kets = len(operator_shape) == 1
    if not are_kets:
        table = _project_effects(table)
    is_zero = ~table.reshape(*counts.shape, -1).any(axis=-1)
    if (is_impossible := is_zero & (counts > 0) & (background is None or background == 0)).any():
        raise InputError(
            Parameter("operators"),
            f" is zero at index {np.argwhere(is_impossible)[0].tolist()}, where the count is "
            "positive; correct the operator, or set ",
            Parameter("background"),
        )
    is_complete = False
    if counts.ndim == 2:
        sums = table.mT @ table.conj() if are_kets else table.sum(axis=1)
        is_complete = np.allclose(sums, np.eye(size), rtol=0, atol=_OPERATOR_TOLERANCE)
    has_rate = exposure is not None or not is_complete
    if not has_rate:
        is_measured = counts.any(axis=1) | (not counts.any())
        counts = counts[is_measured]
        table = table[is_measured]
        if background is not None:
            background = background[is_measured]
            exposure = estimate_exposure(counts.T, background.T).T
    elif exposure is None:
        exposure = np.ones(counts.shape)
    rows = (table if counts.ndim == 1 else table.swapaxes(0, 1)).reshape(-1, *operator_shape)
    description = format_count(counts.size, "projector" if are_kets else "effect")
    dual_frame = _compute_dual_frame(rows)

    def arrange_rows(values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values[None] if values.ndim == 1 else values.T)

    return Experiment(
        RankOne(rows) if are_kets else Effects(rows),
        arrange_rows(counts),
        None if exposure is None else arrange_rows(exposure),
        None if background is None else arrange_rows(background),
        description=description if dual_frame is None else None,
        dual_frame=dual_frame,
        alphabet=alphabet,
        has_rate=has_rate,
    )


def estimate_exposure(counts: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the signal events of each complete setting, for arrays of (outcomes, settings)."""
    signal = (counts - background).sum(axis=0)
    # A setting that is all background still needs a positive exposure.
    return np.tile(np.maximum(signal, 1e-9 * counts.sum()), (len(counts), 1))


def _compute_dual_frame(operators: np.ndarray) -> np.ndarray | None:
    """Return the least-squares map from X(Σ) to Re Σ + Im Σ, if it is small and X is injective."""
    size = operators.shape[1]
    if size > _MAX_DUAL_FRAME_SIZE or len(operators) < size**2:
        return None
    effects = multiply_rowwise(operators, operators.conj()) if operators.ndim == 2 else operators
    rows = (effects.real + effects.imag).reshape(len(effects), -1)
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return (vectors / values) @ (rows @ vectors).T if values[0] > 1e-10 * values[-1] else None


def _read_complex(operators: ArrayLike) -> np.ndarray:
    return as_array(operators, "operators", allow_complex=True).astype(complex, copy=False)


def _multiply_letters(table: np.ndarray, digits: np.ndarray) -> np.ndarray:
    size = table.shape[1] ** digits.shape[1]
    check_problem_size((size - 1).bit_length(), len(digits), 80 * size ** (table.ndim - 1))
    return functools.reduce(multiply_rowwise, (table[column] for column in digits.T))


def _project_effects(effects: np.ndarray) -> np.ndarray:
    """Return the nearest positive semidefinite matrices, which must differ only by rounding."""
    values, vectors = np.linalg.eigh((effects + effects.conj().mT) / 2)
    projected = (vectors * values.clip(0)[..., None, :]) @ vectors.conj().mT
    errors = abs(projected - effects).max(axis=(-2, -1))
    if errors.max() > _OPERATOR_TOLERANCE * abs(values).max():
        raise InputError(
            Parameter("operators"),
            f" is not Hermitian and positive semidefinite at index "
            f"{np.argwhere(errors == errors.max())[0].tolist()}; pass the effect of each outcome, "
            "not an observable",
        )
    return projected
