"""Single-precision products of a tall matrix with a few columns.

BLAS spends most of such a product on packing the tall matrix. These kernels read it in place, with
the register-blocked loop of Goto and van de Geijn (2008). The matrix is padded with zeros to
multiples of `ROW_BLOCK` rows and `COLUMN_BLOCK` columns.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature

from spectraplex.backends.jit import CompiledFunction, kernel

# Twelve accumulators of eight lanes fit in AVX2's sixteen registers.
_LANES = 8
ROW_BLOCK = 12
COLUMN_BLOCK = 2 * _LANES
# A panel of rows stays in the level-1 cache while its strips are read.
_PANEL_CELLS = 6000
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)
_INDEX = ir.IntType(64)


def _create_block_product(row_count: int, vector_count: int, accumulates: bool) -> CompiledFunction:
    """Return the intrinsic C[r, :] (+)= Σₜ A[r, t] · B[t, :], for a block C of this size.

    Its arguments are (array, offset, stride of r or t) for C, A and B, then A's stride of t and the
    number of terms.
    """

    def emit(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> None:
        def locate(operand: int, index: ir.Value, offset: ir.Value) -> ir.Value:
            array, start, stride = cgutils.unpack_tuple(builder, values[operand])
            data = context.make_array(signature.args[operand][0])(context, builder, array).data
            return builder.gep(
                data, [builder.add(builder.add(start, offset), builder.mul(index, stride))]
            )

        def locate_vector(operand: int, index: ir.Value, vector: int) -> ir.Value:
            return builder.bitcast(
                locate(operand, index, _INDEX(vector * _LANES)), _VECTOR.as_pointer()
            )

        sums = {}
        for row, vector in np.ndindex(row_count, vector_count):
            target = locate_vector(0, _INDEX(row), vector)
            initial = builder.load(target, align=4) if accumulates else _VECTOR(None)
            sums[row, vector] = cgutils.alloca_once_value(builder, initial)
        with cgutils.for_range(builder, values[4]) as loop:
            right = [
                builder.load(locate_vector(2, loop.index, v), align=4) for v in range(vector_count)
            ]
            for (row, vector), total in sums.items():
                scalar = builder.load(locate(1, _INDEX(row), builder.mul(loop.index, values[3])))
                left = builder.insert_element(_VECTOR(None), scalar, _INDEX(0))
                left = builder.shuffle_vector(
                    left, left, ir.VectorType(ir.IntType(32), _LANES)(None)
                )
                product = builder.fmul(left, right[vector], flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for (row, vector), total in sums.items():
            builder.store(builder.load(total), locate_vector(0, _INDEX(row), vector), align=4)

    def resolve(
        _: Context,
        c: types.Tuple,
        a: types.Tuple,
        b: types.Tuple,
        step: types.Type,
        count: types.Type,
    ) -> tuple[Signature, CompiledFunction]:
        return types.void(c, a, b, types.int64, types.int64), emit

    return extending.intrinsic(resolve)


_set_twelve_rows = _create_block_product(ROW_BLOCK, 1, accumulates=False)
_add_six_rows = _create_block_product(6, 2, accumulates=True)
_add_four_rows = _create_block_product(4, 2, accumulates=True)


@kernel
def multiply_tall(padded: np.ndarray, row_count: int, block: np.ndarray) -> np.ndarray:
    """Return A · block, of shape (row_count, k), for the padded matrix A."""
    size, width = block.shape
    stride = -(-width // _LANES) * _LANES
    right = np.zeros((size, stride), np.float32)
    for row in range(size):
        for column in range(width):
            right[row, column] = block[row, column]
    product = np.empty(len(padded) * width + _LANES, np.float32)
    length = padded.shape[1]
    for row in range(0, len(padded), ROW_BLOCK):
        # The last vector of a row spills into the next row, which later stores overwrite.
        for column in range(stride - _LANES, -1, -_LANES):
            target = product, row * width + column, width
            _set_twelve_rows(
                target, (padded, row * length, length), (right, column, stride), 1, size
            )
    return product[: row_count * width].reshape(row_count, width)


@kernel
def multiply_tall_transposed(padded: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Return blockᵀ · A, with the padded matrix's columns, for a block of k columns."""
    row_count, width = block.shape
    length = padded.shape[1]
    product = np.zeros((width + 4, length), np.float32)
    # The last group of columns reads past the end of a row, and so of the last row.
    left = np.zeros(block.size + 4, np.float32)
    flat = block.reshape(block.size)
    for index in range(block.size):
        left[index] = flat[index]
    height = max(8, _PANEL_CELLS // length)
    for row in range(0, row_count, height):
        count = min(height, row_count - row)
        for strip in range(0, length, COLUMN_BLOCK):
            right = padded, row * length + strip, length
            for column in range(0, width, 6):
                target = product, column * length + strip, length
                if width - column > 4:
                    _add_six_rows(target, (left, row * width + column, 1), right, width, count)
                else:
                    _add_four_rows(target, (left, row * width + column, 1), right, width, count)
    return product[:width]
