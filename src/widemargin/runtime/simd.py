"""A SIMD vector type for Numba.

Loops written with it are vectorised by construction, serve float32 and float64 from one source,
and round exactly as written. The last point is what makes a kernel value the same in any block,
batch or thread. A scalar that meets a vector is cast to the vector's type and broadcast.

Loads and stores address an array's memory by flat offset, and check no bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()

REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
# Six strips of sums and one of operands fill the register file: 32 registers, or AVX's 16.
STRIP_BYTES = 256 if REGISTER_BYTES == 64 else 64

_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        scalar = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(scalar, vector.lanes))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(order))


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
    return _shuffle(builder, single, single, [0] * lanes)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments as vectors of the result's type."""
    vector = signature.return_type
    return [
        value
        if isinstance(kind, Vector)
        else _broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _math(builder: Any, name: str, *values: Any) -> Any:
    return _call(builder, f"llvm.{name}.{_suffix(values[0].type)}", values[0].type, *values)


def _vector_among(*kinds: Any) -> Vector | None:
    vectors = {kind for kind in kinds if isinstance(kind, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, values))

    vector = _vector_among(*kinds)
    return vector and (vector(*kinds), generate)


def _define_operator(operation: Any, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, values))

    type_callable(operation)(lambda _: lambda left, right: _vector_among(left, right))
    for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(operation, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""
    return _lanewise(lambda builder, *values: _math(builder, "fmuladd", *values), a, b, c)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_larger, a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_smaller, a, b)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, value: _math(builder, "fabs", value), a)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, value: _math(builder, "sqrt", value), a)


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, and `otherwise` in the rest."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


def _exp2_coefficients(degree: int) -> list[float]:
    """A polynomial for 2**r on [-1/2, 1/2], exact at 0: the Taylor series, economised."""
    series = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 18)])
    short = series.convert(domain=[-0.5, 0.5], kind=np.polynomial.Chebyshev).truncate(degree)
    return [1.0, *map(float, short.convert(kind=np.polynomial.Polynomial).coef)]


@intrinsic
def exp2(_: Any, x: Any) -> Any:
    """2**x, to about one unit in the last place. It underflows to 0, and must not overflow."""
    bits = x.dtype.bitwidth
    mantissa, bias, degree = (23, 127, 6) if bits == 32 else (52, 1023, 11)

    def emit(builder: Any, power: Any) -> Any:
        def constant(value: float) -> Any:
            return power.type([value] * x.lanes)

        power = _larger(builder, power, constant(-bias))
        # Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
        rounder = constant(1.5 * 2.0**mantissa + bias)
        shifted = builder.fadd(power, rounder)
        fraction = builder.fsub(power, builder.fsub(shifted, rounder))
        *lower, result = map(constant, _exp2_coefficients(degree))
        for coefficient in reversed(lower):
            result = _math(builder, "fmuladd", result, fraction, coefficient)
        integers = ir.VectorType(ir.IntType(bits), x.lanes)
        scale = builder.shl(builder.bitcast(shifted, integers), integers([mantissa] * x.lanes))
        return builder.fmul(result, builder.bitcast(scale, power.type))

    return _lanewise(emit, x)


@intrinsic
def add_squared_differences(_: Any, total: Any, a: Any, b: Any) -> Any:
    """The lanes' bits are read as integers: 32-bit sums in `total`, and 16-bit ones in a and b."""
    count = total.lanes * total.dtype.bitwidth // 32
    shorts, longs = (ir.VectorType(ir.IntType(bits), 2 * count) for bits in (16, 32))

    def emit(builder: Any, total: Any, a: Any, b: Any) -> Any:
        steps = builder.sub(builder.bitcast(a, shorts), builder.bitcast(b, shorts))
        squares = builder.mul(builder.sext(steps, longs), builder.sext(steps, longs))
        even, odd = (
            _shuffle(builder, squares, squares, list(range(first, 2 * count, 2)))
            for first in (0, 1)
        )
        sums = builder.add(builder.bitcast(total, even.type), builder.add(even, odd))
        return builder.bitcast(sums, total.type)

    return _lanewise(emit, total, a, b)


@intrinsic
def from_integer_bits(_: Any, vector: Any) -> Any:
    """The values of the integers whose bits the lanes hold."""
    integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)
    return _lanewise(
        lambda builder, bits: builder.sitofp(builder.bitcast(bits, integers), bits.type), vector
    )


def _reduction(combine: Callable[..., Any], vector: Vector) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        while (half := value.type.count // 2) > 0:
            low = _shuffle(builder, value, value, list(range(half)))
            high = _shuffle(builder, value, value, list(range(half, 2 * half)))
            value = combine(builder, low, high)
        return builder.extract_element(value, _INT32(0))

    return vector.dtype(vector), generate


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return _reduction(_larger, vector)


@intrinsic
def smallest(_: Any, vector: Any) -> Any:
    return _reduction(_smaller, vector)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return _reduction(lambda builder, a, b: builder.fadd(a, b), vector)


def _zeros(array: Any, size: int) -> Any:
    vector = Vector(array.dtype, 8 * size // array.dtype.bitwidth)
    return vector(array), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def register(_: Any, array: Any) -> Any:
    """Zeros of the array's type, one register wide."""
    return _zeros(array, REGISTER_BYTES)


@intrinsic
def strip(_: Any, array: Any) -> Any:
    """Zeros of the array's type, `STRIP_BYTES` wide."""
    return _zeros(array, STRIP_BYTES)


@intrinsic
def lanes(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


@intrinsic
def lane_numbers(_: Any, like: Any) -> Any:
    """0, 1, 2, … as a vector."""
    numbers = [float(lane) for lane in range(like.lanes)]
    return like(like), lambda context, *_: context.get_value_type(like)(numbers)


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """The same lanes in float64."""
    wide = Vector(types.float64, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(values[0], context.get_value_type(wide))

    return wide(vector), generate


def _address(context: Any, builder: Any, array: Any, value: Any, offset: Any, vector: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """As many values as `like` has lanes, in the array's own type."""
    vector = Vector(array.dtype, like.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        return builder.load(_address(context, builder, array, values[0], values[1], kind), align=1)

    return (vector(array, types.intp, like), generate) if array.layout == "C" else None


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any, like: Any) -> Any:
    """As `load`, but lanes from `count` on are zero, and their memory is not touched."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(like)
        address = _address(context, builder, array, values[0], values[1], kind)
        counts = _broadcast(builder, values[2], like.lanes)
        mask = builder.icmp_signed("<", counts.type(list(range(like.lanes))), counts)
        name = f"llvm.masked.load.{_suffix(kind)}.p0"
        return _call(builder, name, kind, address, _INT32(1), mask, kind(None))

    fits = array.layout == "C" and array.dtype == like.dtype
    return (like(array, types.intp, types.intp, like), generate) if fits else None


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """A hint that this place will soon be read. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], ir.IntType(8))
        read, keep, data = _INT32(0), _INT32(3), _INT32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    return types.void(array, types.intp), generate


@intrinsic
def item(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column] of a C-ordered matrix, without the cost of allowing negative indices."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(matrix)(context, builder, values[0])
        start = builder.gep(
            array.data, [builder.mul(values[1], builder.extract_value(array.shape, 1))]
        )
        return builder.load(builder.gep(start, [values[2]]))

    signature = matrix.dtype(matrix, types.intp, types.intp)
    return (signature, generate) if matrix.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, values[0], values[1], values[2].type)
        builder.store(values[2], address, align=1)

    if array.dtype != vector.dtype or array.layout != "C":
        return None
    return types.void(array, types.intp, vector), generate


@intrinsic
def transpose(_: Any, source: Any, starts: Any, shift: Any, out: Any, at: Any, stride: Any) -> Any:
    """Turn a square of one register's width on its side.

    Row r of the square is at `source[starts[r] + shift]`. Its column c goes to
    `out[at + c * stride]`.
    """
    side = 8 * REGISTER_BYTES // source.dtype.bitwidth
    half = side // 2
    zipped = [lane + offset for lane in range(half) for offset in (0, side)]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        from_array, start_array, shift, to_array, at, stride = values
        kind = context.get_value_type(Vector(source.dtype, side))
        start_data = context.make_array(starts)(context, builder, start_array).data
        square = []
        for row in range(side):
            start = builder.load(builder.gep(start_data, [_INT32(row)]))
            address = _address(
                context, builder, source, from_array, builder.add(start, shift), kind
            )
            square.append(builder.load(address, align=1))
        for _ in range(side.bit_length() - 1):  # log2(side) perfect shuffles are a transposition
            square = [
                _shuffle(builder, square[row], square[row + half], [i + part for i in zipped])
                for row in range(half)
                for part in (0, half)
            ]
        for column, value in enumerate(square):
            offset = builder.add(at, builder.mul(stride, stride.type(column)))
            builder.store(value, _address(context, builder, out, to_array, offset, kind), align=1)

    return types.void(source, starts, types.intp, out, types.intp, types.intp), generate


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Atomically add one to `counter[0]` and return what it held, so threads can share a loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, data.type.pointee(1), "monotonic")

    return counter.dtype(counter), generate
