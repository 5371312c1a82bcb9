"""A Numba type that holds one number for each of several rows, in vector registers.

Arithmetic on `Lanes` reads like arithmetic on floats. So the work on a row is written once, as if
for one row: a CPU runs it on `LANES` rows at a time, and a GPU thread or plain Python on floats.
LLVM's vectorizer cannot do this, because the loops over a matrix have run-time bounds.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typeconv import Conversion
from numba.core.typing import Context, Signature
from numba.extending import (
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from spectraplex.backends.jit import LANE_COUNT, subroutine

LANES = LANE_COUNT
# A running sum takes two registers, so that six of them fit in AVX2's sixteen.
_SUM_LANES = LANES // 2
_CACHE_LINE = 8  # doubles

# Numba drops an intrinsic's first parameter, which its type hints do not say.
intrinsic: Any = extending.intrinsic

# For annotations: what a row's code computes with, and an array of them.
type Lanes = Any
type LaneArray = Any
type Values = Sequence[Value]
type Emitter = Callable[..., Value]
type Intrinsic = tuple[Signature, Emitter]


class _LanesType(types.Type):
    def can_convert_from(self, context: Context, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


class _MaskType(types.Type):
    pass


class _SumType(types.Type):
    pass


class _LaneArrayType(types.Type):
    pass


_lanes = _LanesType("Lanes")
_mask = _MaskType("Mask")
_array = _LaneArrayType("LaneArray")
_sum = _SumType("RunningSum")
_DOUBLES, _SUMS = (ir.VectorType(ir.DoubleType(), count) for count in (LANES, _SUM_LANES))
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
for _type, _layout in [
    (_LanesType, _DOUBLES),
    (_SumType, _SUMS),
    (_MaskType, ir.VectorType(ir.IntType(1), LANES)),
    (_LaneArrayType, _DOUBLES.as_pointer()),
]:
    register_model(_type)(lambda manager, kind, layout=_layout: _VectorModel(manager, kind, layout))


class _VectorModel(models.PrimitiveModel):
    """Passed and stored as the bare LLVM value."""


def allocate_workspace(count: int) -> np.ndarray:
    """Allocate memory for `count` Lanes, starting on a cache line."""
    memory = np.zeros(count * LANES + _CACHE_LINE)
    padding = -(memory.ctypes.data // memory.itemsize) % _CACHE_LINE
    return memory[padding : padding + count * LANES]


def where(condition: bool, if_true: Lanes, if_false: Lanes) -> Lanes:
    return if_true if condition else if_false


def is_any_lane_true(condition: bool) -> bool:
    return condition


def offset_array(array: LaneArray, count: int) -> LaneArray:
    """Return the view that follows the first `count` items."""
    return array[count:]


@intrinsic
def as_lanes(typing_context: Context, memory: types.Type) -> Intrinsic:
    """A LaneArray over a contiguous float array, which the kernel's caller must keep alive."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> Value:
        data = context.make_array(memory)(context, builder, arguments[0]).data
        return builder.bitcast(data, _DOUBLES.as_pointer())

    return _array(memory), emit


@intrinsic
def create_sum(typing_context: Context) -> Intrinsic:
    return _sum(), lambda *_: _SUMS(None)


@intrinsic
def add_product(
    typing_context: Context, total: types.Type, left: types.Type, right: types.Type
) -> Intrinsic:
    """A running sum with left · right added to it. Only `sum_lanes` can read it."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> Value:
        result, *factors = arguments
        for start in range(0, LANES, _SUM_LANES):
            lanes = ir.VectorType(ir.IntType(32), _SUM_LANES)(
                list(range(start, start + _SUM_LANES))
            )
            parts = [builder.shuffle_vector(factor, factor, lanes) for factor in factors]
            result = _emit_arithmetic("fadd")(
                builder, result, _emit_arithmetic("fmul")(builder, *parts)
            )
        return result

    return _sum(_sum, _lanes, _lanes), emit


@intrinsic
def sum_lanes(typing_context: Context, value: types.Type) -> Intrinsic:
    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> Value:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{arguments[0].type.count}f64"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [ir.DoubleType()(-0.0), *arguments], fastmath=("reassoc",))

    return types.float64(_sum if value == _sum else _lanes), emit


@lower_cast(types.Float, _LanesType)
@lower_cast(types.Integer, _LanesType)
def _broadcast(
    context: BaseContext, builder: IRBuilder, source: types.Type, _: types.Type, value: Value
) -> Value:
    number = context.cast(builder, value, source, types.float64)
    first = builder.insert_element(_DOUBLES(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _register_operation(
    function: Any, operands: list[types.Type], result: types.Type, emit: Emitter
) -> None:
    """Register `function` for the vector types. A scalar operand is broadcast to Lanes."""

    def accepts(actual: tuple[types.Type, ...]) -> bool:
        return any(kind in (_lanes, _mask, _array) for kind in actual) and all(
            kind == expected
            or (expected in (_lanes, types.intp) and isinstance(kind, types.Number))
            for kind, expected in zip(actual, operands, strict=True)
        )

    def typer(*actual: types.Type) -> Signature | None:
        return result(*operands) if accepts(actual) else None

    # Numba reads the arity from the typer's signature.
    typers: list[Callable[..., Signature | None]] = [
        lambda a: typer(a),
        lambda a, b: typer(a, b),
        lambda a, b, c: typer(a, b, c),
    ]
    type_callable(function)(lambda context: typers[len(operands) - 1])
    lower_builtin(function, *operands)(
        lambda context, builder, signature, arguments: emit(builder, *arguments)
    )


def _emit_intrinsic(name: str) -> Emitter:
    def emit(builder: IRBuilder, *values: Value) -> Value:
        kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(values))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, values)

    return emit


def _emit_arithmetic(name: str) -> Emitter:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _emit_comparison(symbol: str) -> Emitter:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _select_extremum(symbol: str) -> Emitter:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def _emit_store(builder: IRBuilder, array: Value, index: Value, value: Value) -> None:
    builder.store(value, builder.gep(array, [index]), align=8)


def _emit_any(builder: IRBuilder, mask: Value) -> Value:
    bits = ir.IntType(LANES)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


for _functions, _emit in [
    ((operator.add, operator.iadd), _emit_arithmetic("fadd")),
    ((operator.sub, operator.isub), _emit_arithmetic("fsub")),
    ((operator.mul, operator.imul), _emit_arithmetic("fmul")),
    ((operator.truediv,), _emit_arithmetic("fdiv")),
    ((math.copysign,), _emit_intrinsic("copysign")),
    ((max,), _select_extremum(">")),
    ((min,), _select_extremum("<")),
]:
    for _function in _functions:
        _register_operation(_function, [_lanes, _lanes], _lanes, _emit)
for _function, _symbol in [(operator.gt, ">"), (operator.lt, "<"), (operator.ge, ">=")]:
    _register_operation(_function, [_lanes, _lanes], _mask, _emit_comparison(_symbol))
_register_operation(operator.neg, [_lanes], _lanes, lambda builder, value: builder.fneg(value))
_register_operation(abs, [_lanes], _lanes, _emit_intrinsic("fabs"))
_register_operation(math.sqrt, [_lanes], _lanes, _emit_intrinsic("sqrt"))
_register_operation(
    where, [_mask, _lanes, _lanes], _lanes, lambda builder, *values: builder.select(*values)
)
_register_operation(is_any_lane_true, [_mask], types.boolean, _emit_any)
_register_operation(
    offset_array, [_array, types.intp], _array, lambda builder, array, i: builder.gep(array, [i])
)
_register_operation(operator.setitem, [_array, types.intp, _lanes], types.none, _emit_store)
_register_operation(
    operator.getitem,
    [_array, types.intp],
    _lanes,
    lambda builder, array, index: builder.load(builder.gep(array, [index]), align=8),
)


# LLVM would call the C library once per lane for exp and log, which is ten times slower.

_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_LOG_2_HEAD = 6.93147180369123816490e-01
_LOG_2_TAIL = 1.90821492927058770002e-10
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ARTANH_SERIES = tuple(2 / power for power in range(21, 0, -2))


@intrinsic
def _compute_power_of_two(typing_context: Context, exponent: types.Type) -> Intrinsic:
    """2 to the power of the exponent, an integer."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> Value:
        # Adding 2^52 leaves the biased exponent in the lowest bits.
        biased = builder.fadd(
            arguments[0], _DOUBLES([2.0**_MANTISSA_BITS + _EXPONENT_BIAS] * LANES)
        )
        bits = builder.shl(builder.bitcast(biased, _INTEGERS), _INTEGERS([_MANTISSA_BITS] * LANES))
        return builder.bitcast(bits, _DOUBLES)

    return _lanes(_lanes), emit


@intrinsic
def _get_biased_exponent(typing_context: Context, value: types.Type) -> Intrinsic:
    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> Value:
        bits = builder.bitcast(arguments[0], _INTEGERS)
        return builder.sitofp(builder.lshr(bits, _INTEGERS([_MANTISSA_BITS] * LANES)), _DOUBLES)

    return _lanes(_lanes), emit


_register_operation(round, [_lanes], _lanes, _emit_intrinsic("rint"))


@subroutine
def exp(value: Lanes) -> Lanes:
    """e to a power of at most 700. Below -100 it returns e^-100, so that no product underflows."""
    value = max(value, -100.0)
    exponent = round(value * (1 / math.log(2)))
    remainder = value - exponent * _LOG_2_HEAD - exponent * _LOG_2_TAIL
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * remainder + coefficient
    return series * _compute_power_of_two(exponent)


@subroutine
def log(value: Lanes) -> Lanes:
    """The logarithm of a positive, normal number."""
    exponent = _get_biased_exponent(value * math.sqrt(2)) - _EXPONENT_BIAS
    near_one = value * _compute_power_of_two(-exponent)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    series = 0.0
    for coefficient in _ARTANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return series * ratio + exponent * math.log(2)
