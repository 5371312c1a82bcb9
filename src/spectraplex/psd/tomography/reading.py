"""From the arguments of `fit_state` and `fit_process` to a validated experiment."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from spectraplex.backends.sources import load_paired_rows
from spectraplex.core.arrays import as_array
from spectraplex.core.exceptions import InputError, Location, Parameter
from spectraplex.core.formatting import format_count, normalize_name
from spectraplex.core.labels import get_column_names
from spectraplex.core.typing import Frame
from spectraplex.psd.tomography.columns import (
    PROCESS_LAYOUTS,
    STATE_LAYOUTS,
    InputColumn,
    read_columns,
)
from spectraplex.psd.tomography.design import PauliSettings, list_basis_strings, multiply_rowwise
from spectraplex.psd.tomography.experiment import Experiment, check_problem_size
from spectraplex.psd.tomography.operators import (
    Operators,
    RightCircular,
    build_polarization_kets,
    create_operator_experiment,
    estimate_exposure,
    look_up_operators,
)
from spectraplex.psd.tomography.readout import ReadoutModel, read_readout

type Counts = Mapping | Frame | ArrayLike
type RowValues = Mapping | str | ArrayLike | None

# Mitigated expectation values exceed 1 in magnitude, but not this. Counts and percentages do.
_MAX_EXPECTATION = 2.0
# The Pauli coefficients of the states 0, 1, +, -, r and l.
_PREPARATIONS = np.array(
    [[1, 0, 0, 1], [1, 0, 0, -1], [1, 1, 0, 0], [1, -1, 0, 0], [1, 0, 1, 0], [1, 0, -1, 0]]
)


def read_state_experiment(
    counts: Counts,
    readout: ArrayLike | None,
    operators: Operators | None,
    exposure: RowValues,
    background: RowValues,
    right_circular: RightCircular,
) -> Experiment:
    """Return the experiment of any input that `fit_state` takes."""
    counts, operators, exposure, background = load_paired_rows(
        counts=counts, operators=operators, exposure=exposure, background=background
    )
    if operators is not None:
        _check_unused("with operators, whose effects can include the errors", readout=readout)
        return _read_operators(counts, operators, exposure, background)
    columns = read_columns(counts, STATE_LAYOUTS, exposure=exposure, background=background)
    if "basis" in columns:
        return _read_bases(columns, readout)
    if "pauli" in columns:
        _check_unused("with expectation values", exposure=exposure, background=background)
        return _read_expectations(columns, readout)
    _check_unused("with projector counts, which have no outcome bits", readout=readout)
    kets = build_polarization_kets(columns["projector"], right_circular)
    return _read_operator_rows(columns, kets, "HV")


def read_process_experiment(counts: Counts, readout: ArrayLike | None) -> Experiment:
    """Return the experiment of any input that `fit_process` takes."""
    (counts,) = load_paired_rows(counts=counts)
    columns = read_columns(counts, PROCESS_LAYOUTS)
    input_digits, input_indices = columns["preparation"].parse_words("01+-rl")
    digits, indices = columns["basis"].parse_words("XYZ")
    qubit_count = digits.shape[1]
    settings, indices = np.unique(input_indices * len(digits) + indices, return_inverse=True)
    check_problem_size(input_digits.shape[1] + qubit_count, len(settings) << qubit_count)
    cells = columns["outcome"].parse_outcomes(qubit_count) * len(settings) + indices
    table = np.bincount(cells, columns["count"].parse_counts(), len(settings) << qubit_count)
    return create_pauli_experiment(
        digits[settings % len(digits)] + 1,
        table.reshape(-1, len(settings)),
        read_readout(readout, qubit_count),
        input_digits[settings // len(digits)],
        [_PREPARATIONS] * input_digits.shape[1],
    )


def create_pauli_experiment(
    digits: np.ndarray,
    counts: np.ndarray,
    readout: ReadoutModel,
    input_digits: np.ndarray | None = None,
    input_states: Sequence[np.ndarray] = (),
) -> Experiment:
    """Return the multinomial experiment of distinct settings. It omits those with no shots.

    Args:
        digits: The bases, of shape (settings, q), with 1, 2, 3 for X, Y, Z.
        counts: Of shape (2^q, settings).
        readout: The readout errors.
        input_digits: For a process, the state of each input qubit, of shape (settings, inputs).
        input_states: For each input qubit, the Pauli coefficients of its states, as rows.
    """
    is_measured = counts.any(axis=0) | (not counts.any())
    counts = np.ascontiguousarray(counts[:, is_measured])
    qubit_count = digits.shape[1]
    strings = list_basis_strings(digits[is_measured])
    setting_count = counts.shape[1]
    if input_digits is None:
        description = f"{setting_count:,} of the {3**qubit_count:,} bases"
        is_complete = setting_count == 3**qubit_count
        preparations = None
    else:
        input_digits = input_digits[is_measured]
        codes = np.ravel_multi_index(tuple(input_digits.T), list(map(len, input_states)))
        _, first, indices = np.unique(codes, return_index=True, return_inverse=True)
        # Transposing a state negates its Y coefficient.
        factors = [
            states[column] * [0.5, 0.5, -0.5, 0.5]
            for states, column in zip(input_states, input_digits[first].T, strict=True)
        ]
        preparations = functools.reduce(multiply_rowwise, factors)
        strings += indices * 4**qubit_count
        description = f"{format_count(setting_count, 'setting')} of preparation and basis"
        complete_rows = preparations[np.bincount(indices) == 3**qubit_count]
        gram = complete_rows.T @ complete_rows
        is_complete = np.linalg.matrix_rank(gram, hermitian=True) == len(gram)
    return Experiment(
        PauliSettings(qubit_count, strings, *readout, preparations),
        counts,
        description=None if is_complete else description,
        input_size=2 ** len(input_states),
    )


def _read_bases(columns: Mapping[str, InputColumn], readout: ArrayLike | None) -> Experiment:
    digits, indices = columns["basis"].parse_words("XYZ")
    basis_count, qubit_count = digits.shape
    check_problem_size(qubit_count, basis_count << qubit_count)
    cells = columns["outcome"].parse_outcomes(qubit_count) * basis_count + indices

    def tabulate_values(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(cells, values, basis_count << qubit_count).reshape(-1, basis_count)

    counts = tabulate_values(columns["count"].parse_counts())
    experiment = create_pauli_experiment(digits + 1, counts, read_readout(readout, qubit_count))
    is_measured = counts.any(axis=0)
    tables = {}
    for name in {"exposure", "background"}.intersection(columns):
        values = columns[name].parse_counts(strict=name == "exposure")
        table = tabulate_values(values)
        row_counts = tabulate_values(None)
        if not row_counts.all():
            by_basis = np.zeros(basis_count)
            by_basis[indices] = values
            if row_counts.max() > 1 or (by_basis[indices] != values).any():
                raise InputError(
                    Parameter(name),
                    " is unknown for the outcomes that are omitted; list them with the count 0",
                )
            table = np.tile(by_basis, (len(table), 1))
        tables[name] = np.ascontiguousarray(table[:, is_measured])
    if not tables:
        return experiment
    exposure = tables.get("exposure")
    if exposure is None:
        exposure = estimate_exposure(experiment.counts, tables["background"])
    return replace(
        experiment,
        exposure=exposure,
        background=tables.get("background"),
        has_rate="exposure" in tables,
    )


def _read_expectations(columns: Mapping[str, InputColumn], readout: ArrayLike | None) -> Experiment:
    """Each expectation value becomes a setting with the outcomes +1 and -1."""
    digits, indices = columns["pauli"].parse_words("IXYZ")
    qubit_count = digits.shape[1]
    check_problem_size(qubit_count, 2 * len(indices))
    means = columns["expectation"].parse_numbers()
    if abs(means).max() > _MAX_EXPECTATION:
        hint = "a mean of ±1 lies between -1 and 1"
        raise columns["expectation"].create_error(abs(means).argmax(), hint)
    shots = columns["shots"].parse_numbers() if "shots" in columns else np.ones_like(means)
    if (is_invalid := (shots < 1) | (shots % 1 != 0)).any():
        raise columns["shots"].create_error(is_invalid.argmax(), "it must be an integer >= 1")
    observables, assignment = read_readout(readout, qubit_count)
    if assignment is not None:
        raise InputError(
            Parameter("readout"),
            " as one full matrix requires the counts of each outcome; with expectation values, "
            "pass one 2 × 2 matrix per qubit",
        )
    strings = (digits @ 4 ** np.arange(qubit_count)[::-1])[indices]
    # The identity measures nothing. Sorting makes the result independent of the row order.
    order = np.lexsort((means, strings))[np.count_nonzero(strings == 0) :]
    if not len(order):
        raise InputError("there are no measurements; pass a Pauli string other than the identity")
    # Simulators exceed ±1 by rounding.
    means = np.where(abs(means) < 1 + 1e-9, means.clip(-1, 1), means)[order]
    measured_count = np.count_nonzero(digits.any(axis=1))
    description = f"{measured_count:,} of the {4**qubit_count - 1:,} Pauli strings"
    return Experiment(
        PauliSettings(qubit_count, np.stack([0 * order, strings[order]]), observables),
        shots[order] * np.stack([1 + means, 1 - means]) / 2,
        description=None if measured_count == 4**qubit_count - 1 else description,
        has_shots="shots" in columns,
    )


def _read_operators(
    counts: Counts, operators: Operators, exposure: RowValues, background: RowValues
) -> Experiment:
    is_labeled = isinstance(operators, Mapping)
    is_table = "count" in map(normalize_name, get_column_names(counts) or ())
    if isinstance(counts, Mapping) or is_table or is_labeled:
        required: tuple[str, ...] = ("projector", "count") if is_labeled else ("count",)
        layouts = {required: ("exposure", "background")}
        columns = read_columns(counts, layouts, exposure=exposure, background=background)
        if "basis" in columns or (isinstance(counts, Mapping) and not is_labeled):
            raise InputError(
                "a dictionary of counts must map each label to one count, and ",
                Parameter("operators"),
                " each label to its ket or effect; or pass both as arrays",
            )
        if isinstance(operators, Mapping):
            operators = look_up_operators(columns["projector"], operators)
        return _read_operator_rows(columns, operators)
    array = _read_array("counts", counts)
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(
            Parameter("counts"), f" has shape {array.shape}; expected (n,) or (settings, outcomes)"
        )
    return create_operator_experiment(
        array,
        operators,  # type: ignore[arg-type]
        None if exposure is None else _read_array("exposure", exposure, array.shape),
        None if background is None else _read_array("background", background, array.shape),
    )


def _read_operator_rows(
    columns: Mapping[str, InputColumn], operators: ArrayLike, alphabet: str | None = None
) -> Experiment:
    return create_operator_experiment(
        columns["count"].parse_counts(),
        operators,
        columns["exposure"].parse_counts(strict=True) if "exposure" in columns else None,
        columns["background"].parse_counts() if "background" in columns else None,
        alphabet,
    )


def _read_array(name: str, values: object, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return non-negative values. One for each setting, or one in all, is broadcast to `shape`."""
    array = as_array(values, name)
    is_invalid = array <= 0 if name == "exposure" else array < 0
    if is_invalid.any():
        index = tuple(np.argwhere(is_invalid)[0].tolist())
        bound = "> 0" if name == "exposure" else ">= 0"
        raise InputError(Location(name, index, f"{array[index]:g}"), f"; it must be {bound}")
    if shape is None:
        return array
    padded_shape = array.shape + (1,) * (len(shape) - array.ndim)
    if array.ndim > len(shape) or any(a not in (1, b) for a, b in zip(padded_shape, shape)):  # noqa: B905
        raise InputError(
            Parameter(name),
            f" has shape {array.shape}; expected one number, one for each setting, or {shape}",
        )
    return np.broadcast_to(array.reshape(padded_shape), shape)


def _check_unused(context: str, **parameters: object) -> None:
    for name, value in parameters.items():
        if value is not None:
            raise InputError(Parameter(name), f" cannot be used {context}; omit it")
