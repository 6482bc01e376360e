"""What the compiled parsers use to look at many bytes at once.

They read past the end of their text, which must therefore come from `padded`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from widemargin.runtime.jit import borrowing_helper, jit

STRETCH = 64  # bytes, one for each bit of a mask

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_STRETCH = ir.VectorType(_BYTE, STRETCH)


Text = np.ndarray
"""Bytes from `padded`, or an end of them."""
Allocator = Callable[[int, type[np.generic]], np.ndarray]


def padded(*pieces: bytes | memoryview, allocate: Allocator = np.empty) -> Text:
    """The pieces in a row, at the start of a larger buffer."""
    arrays = [np.frombuffer(piece, np.uint8) for piece in (*pieces, bytes(STRETCH))]
    return np.concatenate(arrays, out=allocate(sum(map(len, arrays)), np.uint8))[:-STRETCH]


def _pointer(context: Any, builder: Any, array: Any, value: Any, at: Any, kind: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    return builder.bitcast(builder.gep(data, [at]), kind.as_pointer())


def _load(context: Any, builder: Any, array: Any, value: Any, at: Any, kind: Any) -> Any:
    return builder.load(_pointer(context, builder, array, value, at, kind), align=1)


@borrowing_helper
def byte_at(text: np.ndarray, at: int) -> int:
    return text[np.uint64(at)]  # an unsigned index needs no test for wrapping round


@intrinsic
def word_at(_: Any, text: Any, at: Any) -> Any:
    """Eight bytes as an integer, with the first lowest."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _load(context, builder, text, values[0], values[1], _WORD)

    return types.int64(text, types.intp), generate


@intrinsic
def places_of(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """A mask of where this byte is, in the stretch from `at` on."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stretch = _load(context, builder, text, values[0], values[1], _STRETCH)
        first = builder.insert_element(_STRETCH(None), values[2], _WORD(0))
        copies = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), STRETCH)(None))
        return builder.bitcast(builder.icmp_unsigned("==", stretch, copies), _WORD)

    return types.int64(text, types.intp, types.uint8), generate


@intrinsic
def copy_stretch(_: Any, text: Any, at: Any, out: Any, to: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stretch = _load(context, builder, text, values[0], values[1], _STRETCH)
        target = _pointer(context, builder, out, values[2], values[3], _STRETCH)
        builder.store(stretch, target, align=1)

    return types.void(text, types.intp, out, types.intp), generate


@intrinsic
def n_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Its place, or 64 if there is none."""
    never_undefined = ir.IntType(1)(0)
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(
        values[0], never_undefined
    )


@jit
def count(text: np.ndarray, byte: int) -> int:
    """How often the byte, which is not 0, occurs."""
    total = 0
    for at in range(0, len(text), STRETCH):
        total += n_bits(places_of(text, at, byte))
    return total
