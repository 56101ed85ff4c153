"""Short vectors of float32 for numba, which stay in the processor's registers.

numba vectorises a loop, but keeps its running values in memory. LLVM turns these into AVX2, AVX-512
or NEON instructions, whichever the machine has.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, models, register_model

LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16
"""Two registers' worth, so that six running sums keep the multipliers busy."""

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = _Lanes()


def _row(context: Any, builder: Any, kind: Any, table: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, table).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


@intrinsic
def load(_: Any, table: Any, row: Any) -> Any:
    """A row of a contiguous float32 table that is `LANES` wide."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_row(context, builder, table, *args), align=4)

    return _LANES(table, types.intp), build


@intrinsic
def store(_: Any, table: Any, row: Any, values: Any) -> Any:
    """The reverse of `load`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _row(context, builder, table, *args[:2]), align=4)

    return types.void(table, types.intp, _LANES), build


@intrinsic
def full(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _LANES(types.float32), build


@intrinsic
def add(_: Any, x: Any, y: Any) -> Any:
    return _LANES(x, y), lambda context, builder, _, args: builder.fadd(*args)


@intrinsic
def multiply_add(_: Any, x: Any, y: Any, z: Any) -> Any:
    """``x * y + z``."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _LANES(x, y, z), build


@intrinsic
def if_greater(_: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    """``np.where(x > y, then, otherwise)``."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return _LANES(x, y, then, otherwise), build


@intrinsic
def dense(_: Any, row: Any) -> Any:
    """A row that the caller knows to be contiguous. Loops over it can then be vectorised."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return impl_ret_borrowed(context, builder, row, args[0])

    return row.copy(layout="C")(row), build
