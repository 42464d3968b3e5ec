"""A value for each lane of a warp, and the vector operations that instructions' handlers have no use for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudamagic.backends.cpu.instructions.values import Value, Writer, outlined, vector_type
from cudamagic.backends.cpu.warps.shapes import VARYING, Shape
from cudamagic.devices.architectures import WARP_SIZE


class Lanes(NamedTuple):
    """`parts` has a scalar base for each run of the shape, or one vector if the shape is `VARYING`."""

    shape: Shape
    parts: Sequence[Value]

    def at(self, first: int, further: Value | None = None) -> Value:
        """The value of lane `first`, or of the one so many lanes `further` on in the same run."""
        index, within = divmod(first, self.shape.run)
        value, stride = self.parts[index], self.shape.stride
        if stride and within:
            value = value.bits() + within * stride
        if stride and further is not None:
            value = value.bits() + further.resize(value.width) * stride
        return value

    def vector(self) -> Value:
        if self.shape == VARYING:
            return self.parts[0]
        run, stride = self.shape[:2]
        bases = concatenated([part.repeated(run) for part in self.parts])
        if not stride:
            return bases
        return bases.bits() + constants(bases.writer, bases.width, (lane % run * stride for lane in range(WARP_SIZE)))

    def reshaped(self, shape: Shape) -> "Lanes":
        return Lanes(shape, [self.vector()] if shape == VARYING else [self.at(first) for first in shape.firsts])


def constants(writer: Writer, width: int, numbers: Iterable[int]) -> Value:
    elements = [f"i{width} {each % (1 << width)}" for each in numbers]
    if len(elements) == 1:
        return Value(writer, *elements[0].split())  # type: ignore[arg-type]
    type_ = vector_type(f"i{width}", len(elements))
    return Value(
        writer, f"i{width}", writer.value(f"bitcast {type_} <{', '.join(elements)}> to {type_}"), False, len(elements)
    )


def concatenated(vectors: Sequence[Value]) -> Value:
    """Their number must be a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = concatenated(vectors[: len(vectors) // 2]), concatenated(vectors[len(vectors) // 2 :])
    return first.pick(range(2 * first.lanes), second)


def to_bits(flags: Value) -> Value:
    """An integer with a bit for each element of a vector of i1."""
    return Value(flags.writer, f"i{flags.lanes}", flags.writer.value(f"bitcast {flags} to i{flags.lanes}"))


def to_flags(bits: Value) -> Value:
    return Value(
        bits.writer, "i1", bits.writer.value(f"bitcast {bits} to {vector_type('i1', bits.width)}"), False, bits.width
    )


def load(address: Value, type_: str, lanes: int = 1) -> Value:
    whole = vector_type(type_, lanes)
    pointer = address.writer.value(f"inttoptr {address} to {whole}*")
    return Value(
        address.writer, type_, address.writer.value(f"load {whole}, {whole}* {pointer}, align 1"), False, lanes
    )


def store(address: Value, value: Value) -> None:
    pointer = address.writer.value(f"inttoptr {address} to {value.llvm_type}*")
    address.writer.do(f"store {value}, {value.llvm_type}* {pointer}, align 1")


def store_masked(address: Value, value: Value, flags: Value) -> None:
    pointer = address.writer.value(f"inttoptr {address} to {value.llvm_type}*")
    name = f"llvm.masked.store.{value.suffix}.p0{value.suffix}"
    address.writer.call("void", name, str(value), f"{value.llvm_type}* {pointer}", "i32 1", str(flags))


def _assembled(elements: Sequence[Value]) -> Value:
    vector = replace(elements[0], text="undef", lanes=len(elements))
    for index, each in enumerate(elements):
        vector = vector.new(f"insertelement {vector}, {each}, i32 {index}")
    return vector


@outlined
def load_strided(address: Value, type_: str, lanes: int, stride: int) -> Value:
    """`stride` is in bytes."""
    return _assembled([load(address + lane * stride, type_) for lane in range(lanes)])


@outlined
def permuted(words: Value, sources: Value) -> Value:
    """Each lane takes the word of the lane that `sources` names."""
    writer = words.writer
    table, indices = (writer.value(f"alloca {words.llvm_type}") for _ in range(2))
    writer.do(f"store {words}, {words.llvm_type}* {table}")
    writer.do(f"store {sources & WARP_SIZE - 1}, {words.llvm_type}* {indices}")
    first, index = (
        Value(writer, "i64", writer.value(f"ptrtoint {words.llvm_type}* {each} to i64")) for each in (table, indices)
    )
    return _assembled([load(first + load(index + 4 * lane, "i32").resize(64) * 4, "i32") for lane in range(WARP_SIZE)])
