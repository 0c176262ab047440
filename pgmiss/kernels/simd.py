"""Explicit SIMD for Numba: 64 float32 lanes as one value.

LLVM splits such a value into the registers that the CPU has (AVX-512, AVX2, NEON). Its loop
vectoriser does not keep running sums in registers across a loop of unknown length, and has no
way to turn a comparison into a bit mask. Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 64
SORTED_LANES = 8

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_KEYS = ir.VectorType(ir.IntType(64), SORTED_LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_intrinsic: Callable[[Any], Any] = intrinsic
_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, vector: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _repeat(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector, None), value, ir.IntType(32)(0))
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)
    return builder.shuffle_vector(first, first, zeros)


def _binary(result: Any, emit: Callable[[Any, Any, Any], Any]) -> Any:
    def define(typing: Any, left: Any, right: Any) -> Any:
        return result(_lanes, _lanes), lambda context, builder, _, args: emit(builder, *args)

    return intrinsic(define)


@_intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """The lanes from `offset` on, which counts the elements of a C-ordered array."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], args[1], _FLOATS)
        return builder.load(address, align=4, typ=_FLOATS)

    return _lanes(array, types.int64), emit


@_intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], _FLOATS)
        builder.store(args[2], address, align=4)

    return types.void(array, types.int64, _lanes), emit


@_intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _lanes(types.float32), lambda _, builder, __, args: _repeat(builder, args[0], _FLOATS)


def _add_square(builder: Any, total: Any, value: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
    return builder.call(fused, [value, value, total])


@_intrinsic
def clip(typing: Any, value: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        raised = builder.select(builder.fcmp_ordered(">", *args[:2]), *args[:2])
        return builder.select(builder.fcmp_ordered("<", raised, args[2]), raised, args[2])

    return _lanes(_lanes, _lanes, _lanes), emit


@_intrinsic
def insert_sorted(typing: Any, array: Any, offset: Any, key: Any) -> Any:
    """One branch-free step of an insertion into sorted int64 keys.

    It rewrites SORTED_LANES of them, and reads one more before. Call it from the last block back.
    """

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        here = _address(context, builder, array, args[0], args[1], _KEYS)
        one_back = builder.sub(args[1], args[1].type(1))
        before = _address(context, builder, array, args[0], one_back, _KEYS)
        old, shifted = (builder.load(at, align=8, typ=_KEYS) for at in (here, before))
        new = _repeat(builder, args[2], _KEYS)
        new = builder.select(builder.icmp_signed("<", old, new), old, new)
        new = builder.select(builder.icmp_signed("<", new, shifted), shifted, new)
        builder.store(new, here, align=8)

    return types.void(array, types.int64, types.int64), emit


subtract = _binary(_lanes, lambda builder, a, b: builder.fsub(a, b))
add_square = _binary(_lanes, _add_square)
# below(a, b) has bit i set where a[i] < b[i].
below = _binary(
    types.int64,
    lambda builder, a, b: builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES)),
)
