"""A 16-wide vector value for numba kernels, so that each lane can run a chain of its own.

LLVM will not vectorise a loop over chains reliably, but it lowers its own vector type to whatever
the processor has. Values take Python's arithmetic, bitwise and comparison operators, and a scalar
operand is repeated in every lane. Arrays are C-contiguous with the lanes as their last axis.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from skhsn._numerics.compile import inline, kernel

LANES = 16
LOG2_E = 1.4426950408889634
Vector = Any  # exists only inside kernels
Generator = tuple[Vector, Vector]
intrinsic: Any = extending.intrinsic  # its stub counts the typing context as an argument


class Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _repeat(context: Any, builder: Any, value: Any, source: types.Type, lanes: Lanes) -> Any:
    if isinstance(source, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    value = context.cast(builder, value, source, lanes.dtype)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    lane_zero = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), None)
    return builder.shuffle_vector(first, empty, lane_zero)


def _define(operation: Callable[..., Any], emit: Callable[..., Any], compares: bool) -> None:
    @type_callable(operation)
    def _type(context: Any) -> Callable[..., Any]:
        def result(left: types.Type, right: types.Type) -> Lanes | None:
            kinds = {side for side in (left, right) if isinstance(side, Lanes)}
            if len(kinds) != 1:
                return None
            return Lanes(types.boolean) if compares else kinds.pop()

        return result

    @lower_builtin(operation, Lanes, Lanes)
    @lower_builtin(operation, Lanes, types.Number)
    @lower_builtin(operation, types.Number, Lanes)
    def _lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = next(side for side in signature.args if isinstance(side, Lanes))
        sides = zip(args, signature.args, strict=True)
        values = [_repeat(context, builder, value, side, lanes) for value, side in sides]
        return emit(builder, isinstance(lanes.dtype, types.Float), *values)


def _define_arithmetic(name: str, for_floats: str, for_integers: str) -> None:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        return getattr(builder, for_floats if is_float else for_integers)(left, right)

    for spelling in (f"__{name}__", f"__i{name}__"):
        _define(getattr(operator, spelling), emit, compares=False)


def _define_comparison(operation: Callable[..., Any], symbol: str) -> None:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        return (builder.fcmp_ordered if is_float else builder.icmp_unsigned)(symbol, left, right)

    _define(operation, emit, compares=True)


_define_arithmetic("add", "fadd", "add")
_define_arithmetic("sub", "fsub", "sub")
_define_arithmetic("mul", "fmul", "mul")
_define_arithmetic("truediv", "fdiv", "udiv")
for _name, _instruction in (("and", "and_"), ("or", "or_"), ("xor", "xor")):
    _define_arithmetic(_name, _instruction, _instruction)
_define_arithmetic("lshift", "shl", "shl")
_define_arithmetic("rshift", "lshr", "lshr")
_define_comparison(operator.lt, "<")
_define_comparison(operator.gt, ">")
_define_comparison(operator.eq, "==")


def _address(context: Any, builder: Any, signature: Any, args: Any, element: types.Type) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    data = builder.bitcast(data, context.get_value_type(element).as_pointer())
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _is_flat(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """``array.reshape(-1, LANES)[row]``, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = signature.return_type
        address = _address(context, builder, signature, args, lanes)
        return builder.load(address, align=4, typ=context.get_value_type(lanes))

    return (Lanes(array.dtype)(array, row), emit) if _is_flat(array) else None


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    """``array.reshape(-1, LANES)[row] = value``, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = Lanes(array.dtype)
        address = _address(context, builder, signature, args, lanes)
        builder.store(_repeat(context, builder, args[2], value, lanes), address, align=4)
        return context.get_dummy_value()

    return (types.none(array, row, value), emit) if _is_flat(array) else None


@intrinsic
def item(typing: Any, array: Any, index: Any) -> Any:
    """``array.ravel()[index]``, without the test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, array.dtype))

    return (array.dtype(array, index), emit) if _is_flat(array) else None


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A scalar in every lane, in its own type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(context, builder, args[0], value, signature.return_type)

    return Lanes(value)(value), emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """``np.where``; two scalars give float32."""
    lanes = next((s for s in (chosen, other) if isinstance(s, Lanes)), Lanes(types.float32))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sides = zip(args[1:], (chosen, other), strict=True)
        return builder.select(args[0], *(_repeat(context, builder, *s, lanes) for s in sides))

    return lanes(mask, chosen, other), emit


@intrinsic
def reinterpret(typing: Any, value: Any) -> Any:
    """The same bits: float32 as uint32, or uint32 as float32."""
    lanes = Lanes(types.uint32 if value.dtype == types.float32 else types.float32)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(lanes))

    return lanes(value), emit


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, name = args[0].type, f"llvm.sqrt.v{LANES}f{value.dtype.bitwidth}"
        function = ir.FunctionType(vector, [vector])
        return builder.call(cgutils.get_or_insert_function(builder.module, function, name), args)

    return value(value), emit


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), emit


@inline
def zeros() -> Vector:
    return splat(np.float32(0))


@inline
def maximum(left: Vector, right: Vector) -> Vector:
    return where(left > right, left, right)


@inline
def absolute(value: Vector) -> Vector:
    return reinterpret(reinterpret(value) & 0x7FFFFFFF)


@inline
def exp2(power: Vector) -> Vector:
    """float32, to a relative 3e-7. Powers are clipped to +-115, so it is never 0."""
    power = where(power > -115.0, power, -115.0)
    power = where(power < 115.0, power, 115.0)
    shifted = power + 12582912.0  # 1.5 * 2**23 leaves the nearest integer in the low bits
    x = power - (shifted - 12582912.0)
    # A least-squares fit on [-1/2, 1/2].
    series = 0.05550893 + x * (0.0096716979 + x * 0.0013218672)
    series = 1.0 + x * (0.69314686 + x * (0.24022238 + x * series))
    return reinterpret(reinterpret(series) + (reinterpret(shifted) << 23))


@inline
def exp(value: Vector) -> Vector:
    return exp2(value * LOG2_E)


@inline
def log(value: Vector) -> Vector:
    """float32. Zero gives about -88."""
    bits = reinterpret(value) + (0x3F800000 - 0x3F3504F3)  # centres the mantissa on 1
    exponent = reinterpret((bits >> 23) | 0x4B000000) - (8388608.0 + 127.0)
    mantissa = reinterpret((bits & 0x007FFFFF) + 0x3F3504F3)
    x = (mantissa - 1.0) / (mantissa + 1.0)
    y = x * x
    return exponent * 0.6931471805599453 + x * (2.0 + y * (2 / 3 + y * (2 / 5 + y * (2 / 7))))


@inline
def load_generator(state: np.ndarray, block: int) -> Generator:
    return load(state, 2 * block), load(state, 2 * block + 1)


@inline
def store_generator(state: np.ndarray, block: int, generator: Generator) -> None:
    store(state, 2 * block, generator[0])
    store(state, 2 * block + 1, generator[1])


@inline
def next_uniform(generator: Generator) -> tuple[Vector, Generator]:
    """The next float32 in (0, 1) of each lane's xoroshiro64* stream (Blackman and Vigna)."""
    low, high = generator[0], generator[1] ^ generator[0]
    draw = reinterpret(((low * 0x9E3779BB) >> 9) | 0x3F800000) - (1.0 - 2.0**-24)
    return draw, (((low << 26) | (low >> 6)) ^ high ^ (high << 9), (high << 13) | (high >> 19))


@inline
def uniform(state: np.ndarray, block: int) -> Vector:
    """`next_uniform` on a generator in memory. Tight loops do better to hold theirs."""
    draw, generator = next_uniform(load_generator(state, block))
    store_generator(state, block, generator)
    return draw


def empty_lanes(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """An array (*shape, LANES) that starts on a cache line, which NumPy does not promise."""
    size = LANES * np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    raw = np.empty(size + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + size].view(dtype).reshape(*shape, LANES)


def zero_lanes(*shape: int) -> np.ndarray:
    array = empty_lanes(*shape)
    array.fill(0)
    return array


def to_lanes(values: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """``values[rows]`` as float32 (n_blocks, n_columns, LANES). Spare lanes repeat the last row."""
    rows = np.arange(len(values)) if rows is None else rows
    blocks = empty_lanes(-(-len(rows) // LANES), values.shape[1])
    _gather(values, rows, blocks)
    return blocks


def from_lanes(blocks: np.ndarray, n_rows: int) -> np.ndarray:
    """The inverse of `to_lanes`."""
    return blocks.swapaxes(1, 2).reshape(len(blocks) * LANES, blocks.shape[1])[:n_rows]


def stream_states(seeds: np.ndarray) -> np.ndarray:
    """States for `uniform`, (n_blocks, 2, LANES), from one well-mixed uint64 per chain."""
    padded = np.ones(-(-len(seeds) // LANES) * LANES, np.uint64)
    padded[: len(seeds)] |= seeds  # a state of zero would stay zero
    return padded.view(np.uint32).reshape(-1, LANES, 2).swapaxes(1, 2).copy()


@kernel
def _gather(values: np.ndarray, rows: np.ndarray, blocks: np.ndarray) -> None:
    for block in range(blocks.shape[0]):
        for lane in range(LANES):
            row = rows[min(block * LANES + lane, len(rows) - 1)]
            for column in range(blocks.shape[1]):
                blocks[block, column, lane] = values[row, column]
