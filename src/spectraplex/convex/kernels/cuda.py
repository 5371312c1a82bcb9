"""The kernels on a GPU: one thread for each row, and CuPy's matrix products for the sums.

The arithmetic of a row is the CPU's own source, compiled again with plain numbers for `Lanes`.
"""

import functools
import math
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import cuda, float64

from spectraplex.backends.cuda import to_device
from spectraplex.backends.threads import split_rows
from spectraplex.convex.kernels import simd
from spectraplex.convex.kernels.losses import LossParameters, evaluate_loss
from spectraplex.convex.kernels.normal_equations import (
    GOLDEN_RATIO,
    GRADIENT,
    ParameterLayout,
    count_sums,
)
from spectraplex.convex.kernels.terms import count_scratch_items, evaluate_terms
from spectraplex.convex.structure import ModelStructure, get_triangle_indices, lift_features
from spectraplex.core.exceptions import InputError, Parameter
from spectraplex.core.typing import Array

if TYPE_CHECKING:
    from numba.cuda.dispatcher import CUDADispatcher

THREADS_PER_BLOCK = 128
# Numba warns below MIN_BLOCKS. MAX_BLOCKS is several waves on the largest cards; above it, threads
# take more rows in a grid-stride loop.
MIN_BLOCKS = 128
MAX_BLOCKS = 4096
# CUDA gives a thread at most 512 KB of its own, and the driver reserves that for every thread that
# can run at once: 17 GB on an H100 at this many numbers.
MAX_LOCAL_ITEMS = 8192
# The numbers in a temporary array.
BATCH_CELLS = 1 << 26


@functools.cache
def _compile_for_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a CPU subroutine, and those that it calls, as device functions."""
    source = getattr(function, "py_func", function)
    namespace = dict(source.__globals__)
    for name in source.__code__.co_names:
        callee = namespace.get(name)
        if callee is simd.exp or callee is simd.log:
            namespace[name] = getattr(math, name)
        elif hasattr(callee, "py_func") or isinstance(callee, types.FunctionType):
            namespace[name] = _compile_for_device(callee)
    # A device function cannot return a slice, as `offset_array` does, unless it is inlined.
    compile_function = cuda.jit(device=True, inline="always" if source is function else "never")
    return compile_function(types.FunctionType(source.__code__, namespace, source.__name__))


@functools.cache
def create_evaluation_kernel(items: int) -> CUDADispatcher:
    """Create the kernel whose threads have `items` numbers of local memory."""
    evaluate_row = _compile_for_device(evaluate_terms)

    @cuda.jit
    def kernel(
        X: Array,
        coefficients: Array,
        temperatures: Array,
        structure: ModelStructure,
        values: Array,
        derivatives: Array,
    ) -> None:
        memory = cuda.local.array(items, float64)
        column_count, count = coefficients.shape[1], coefficients.shape[0] + structure.n_terms
        results, scratch, derivative_count = (
            memory[column_count:],
            memory[column_count + count :],
            derivatives.shape[0],
        )
        for row in range(cuda.grid(1), X.shape[0], cuda.gridsize(1)):  # type: ignore[call-arg]
            memory[column_count - 1], nan_accumulator = 1.0, 0.0
            for column in range(X.shape[1]):
                memory[column] = X[row, column]
                nan_accumulator += 0.0 * X[row, column]  # a maximum would hide NaN and infinity
            values[row] = nan_accumulator + evaluate_row(
                memory,
                coefficients,
                temperatures,
                structure,
                results,
                scratch,
                derivative_count > 0,
            )
            for item in range(derivative_count):
                derivatives[item, row] = results[item]

    return kernel


@functools.cache
def create_loss_kernel() -> CUDADispatcher:
    evaluate_row_loss = _compile_for_device(evaluate_loss)

    @cuda.jit
    def kernel(
        loss: LossParameters, fitted: Array, y: Array, weights: Array, results: Array
    ) -> None:
        for row in range(cuda.grid(1), y.shape[0], cuda.gridsize(1)):  # type: ignore[call-arg]
            value, derivative, hessian_weight = evaluate_row_loss(loss, fitted[row], y[row])
            results[0, row] = weights[row] * value
            results[1, row] = weights[row] * hessian_weight
            results[2, row] = weights[row] * derivative

    return kernel


def _configure_launch(kernel: CUDADispatcher, row_count: int) -> Callable[..., None]:
    blocks = max(-(-row_count // THREADS_PER_BLOCK), MIN_BLOCKS)
    return kernel[min(blocks, MAX_BLOCKS), THREADS_PER_BLOCK]


def evaluate_on_device(
    X: Array,
    coefficients: np.ndarray,
    temperatures: np.ndarray,
    structure: ModelStructure,
    differentiate: bool,
) -> tuple[Array, Array]:
    """The values (n,), and the derivatives (entries + terms, n) or an empty array."""
    count = len(coefficients) + structure.n_terms
    item_count = coefficients.shape[1] + count + count_scratch_items(structure)
    if item_count > MAX_LOCAL_ITEMS:
        raise InputError(
            f"this shape ({structure}) needs {item_count:,} numbers for each GPU thread, and the "
            f"limit is {MAX_LOCAL_ITEMS:,}; use a smaller one, or ",
            Parameter("device", "cpu"),
        )
    values = np.empty_like(X, shape=len(X))
    derivatives = np.empty_like(X, shape=(count * differentiate, len(X)))
    # Powers of two keep the number of compilations small.
    kernel = create_evaluation_kernel(max(1 << (item_count - 1).bit_length(), 128))
    device_arrays = to_device(coefficients), to_device(temperatures)
    _configure_launch(kernel, len(X))(X, *device_arrays, structure, values, derivatives)
    return values, derivatives


def accumulate_on_device(
    X: Array,
    y: Array,
    weights: Array,
    parameters: np.ndarray,
    layout: ParameterLayout,
    loss: LossParameters,
    sampling_rate: float,
    chunk_rows: int,
) -> Array:
    """Return what `accumulate_rows` sums over chunks of `chunk_rows`, sampling the same rows."""
    structure = layout.structure
    column_count = layout.column_count
    count = len(layout.gradient_left)
    coefficients, temperatures = np.split(parameters, [layout.coefficient_count])
    temperatures = temperatures if structure.smooth else np.zeros(structure.n_terms)
    left = to_device(layout.hessian_left.T - column_count)
    right = to_device(np.array(get_triangle_indices(column_count)))
    sums = np.zeros_like(y, shape=count_sums(layout))
    start = GRADIENT + count * column_count
    stop = start + left.shape[1] * right.shape[1]
    gradient = sums[GRADIENT:start].reshape(count, column_count)
    packed_hessian = sums[start:stop].reshape(left.shape[1], right.shape[1])
    temperature_rows = sums[stop:].reshape(structure.n_temperatures, count, column_count)
    for rows in split_rows(len(y), BATCH_CELLS // (count + column_count)):
        fitted, derivatives = evaluate_on_device(
            X[rows], coefficients.reshape(-1, column_count), temperatures, structure, True
        )
        terms = np.empty_like(y, shape=(3, len(fitted)))
        _configure_launch(create_loss_kernel(), len(fitted))(
            loss, fitted, y[rows], weights[rows], terms
        )
        lifted = lift_features(X[rows], column_count).T.copy()
        sums[:GRADIENT] += terms[:GRADIENT].sum(axis=1)
        gradient += derivatives[:count] @ (lifted * terms[2]).T
        draws = (np.arange(rows.start, rows.stop, like=y) % chunk_rows + 1) * GOLDEN_RATIO % 1
        floors = (column_count / sampling_rate) / ((lifted * lifted).sum(axis=0) + 1e-30)
        sampled = np.flatnonzero(draws * floors < terms[1])
        for part in split_rows(len(sampled), BATCH_CELLS // (left.shape[1] + right.shape[1]) + 1):
            sampled_derivatives, points = derivatives[:, sampled[part]], lifted[:, sampled[part]]
            weighted = points * np.maximum(terms[1][sampled[part]], floors[sampled[part]])
            pairs = sampled_derivatives[left[0]] * sampled_derivatives[left[1]]
            packed_hessian += pairs @ (points[right[0]] * weighted[right[1]]).T
            for term in range(structure.n_temperatures):
                scaled = weighted * sampled_derivatives[structure.n_entries + term]
                temperature_rows[term] += sampled_derivatives[:count] @ scaled.T
    return sums
