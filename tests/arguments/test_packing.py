import struct
from collections import namedtuple
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudamagic import CudaMagicError
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.packing import pack
from cudamagic.model.build import Kernel, Parameter
from cudamagic.model.ctype import Field, FixedArray, Opaque, Pointer, Scalar, Struct
from cudamagic.model.launch import Address, Configuration, Dim3, Relocation, Site, Written

INT, UINT, BYTE = Scalar("int", "int", 4), Scalar("unsigned", "uint", 4), Scalar("unsigned char", "uint", 1)
LONG, CHAR, BOOL = Scalar("long", "int", 8), Scalar("char", "char", 1), Scalar("bool", "bool", 1)
FLOAT, DOUBLE = Scalar("float", "float", 4), Scalar("double", "float", 8)
HALF, BFLOAT = Scalar("__half", "float", 2), Scalar("__nv_bfloat16", "bfloat", 2)


def vector(name, element, count):
    fields = tuple(Field(axis, index * element.size, element) for index, axis in enumerate("xyzw"[:count]))
    return Struct(name, count * element.size, fields)


def pointer(target):
    return Pointer(f"{target.name if target else 'void'}*", target, const=False)


DIM3, FLOAT2, UCHAR4 = vector("dim3", UINT, 3), vector("float2", FLOAT, 2), vector("uchar4", BYTE, 4)
ENTRY = Struct("Entry", 16, (Field("tag", 0, INT), Field("value", 8, DOUBLE)))
VIEW = Struct("View", 16, (Field("rows", 0, INT), Field("data", 8, pointer(FLOAT))))
PADDED = np.dtype([("tag", "i4"), ("value", "f8")], align=True)


def packed(value, ctype):
    kernel = Kernel("k", parameters=(Parameter("p", ctype, 0),), parameter_bytes=ctype.size)
    configuration = Configuration(kernel, Dim3(1), Dim3(1), site=Site(arguments=(Written("v"),)))
    return pack(configuration, [value], Memory())


def refusal(value, ctype):
    with pytest.raises(CudaMagicError) as caught:
        packed(value, ctype)
    [found] = caught.value.diagnostics
    return found


@pytest.mark.parametrize(
    ("value", "ctype", "expected"),
    [
        (-5, INT, struct.pack("i", -5)),
        (1e6, INT, struct.pack("i", 10**6)),
        (np.int64(7), BYTE, b"\7"),
        (np.array(3), LONG, struct.pack("q", 3)),
        (True, BOOL, b"\1"),
        ("a", CHAR, b"a"),
        (3, FLOAT, struct.pack("f", 3)),
        (float("-inf"), FLOAT, struct.pack("f", float("-inf"))),
        (1.5, HALF, struct.pack("e", 1.5)),
        (1.5, BFLOAT, struct.pack("f", 1.5)[2:]),
        (1 + 2j, FLOAT2, struct.pack("ff", 1, 2)),
        ((4, 5), DIM3, struct.pack("III", 4, 5, 1)),
        (np.array([1, 2]), FixedArray("int[2]", INT, 2), struct.pack("ii", 1, 2)),
        (np.array([(1, 2.5)], PADDED)[0], ENTRY, struct.pack("id", 1, 2.5)),
        (None, pointer(FLOAT), bytes(8)),
    ],
)
def test_values_take_the_parameters_type(value, ctype, expected):
    assert packed(value, ctype).parameters == expected


@pytest.mark.parametrize(
    ("value", "ctype"),
    [(2**31, INT), (-1, UINT), (2.5, INT), (float("nan"), INT), (2, BOOL), (1e39, FLOAT), (1e-60, FLOAT), (7e4, HALF)],
)
def test_a_number_that_would_change_is_refused(value, ctype):
    found = refusal(value, ctype)
    assert found.code == "scalar-does-not-fit"
    assert f"v is {value}" in found.message
    assert "parameter p" in found.message


@dataclass
class Fields:
    data: object
    rows: int


@pytest.mark.parametrize("make", [dict, Fields, namedtuple("View", "data rows")])
def test_a_struct_is_filled_by_field_name(make):
    launch = packed(make(data=np.zeros(3, "f4"), rows=3), VIEW)
    assert launch.parameters == struct.pack("iq", 3, 0)
    assert launch.relocations == (Relocation(8, Address(0)),)


def test_a_mistake_in_a_struct_names_the_field():
    assert "v.data holds float64" in refusal({"rows": 1, "data": np.zeros(3)}, VIEW).message
    assert "has no field rows" in refusal({"row": 1, "data": None}, VIEW).message


@pytest.mark.parametrize(
    ("array", "target"),
    [
        (np.zeros(2, "i8"), LONG),
        (np.zeros(2, "c8"), FLOAT2),
        (np.zeros((3, 5, 4), "u1"), UCHAR4),
        (np.zeros((3, 16), "f4"), FixedArray("float[16]", FLOAT, 16)),
        (np.zeros(2, PADDED), ENTRY),
        (np.zeros(2, ml_dtypes.bfloat16), BFLOAT),
        (np.array([b"word"]), CHAR),
        (bytearray(3), CHAR),
        (np.zeros(2, "u4"), Opaque("union Bits", 4)),
        (np.zeros(2), None),
    ],
)
def test_element_types_match_by_layout(array, target):
    assert packed(array, pointer(target)).relocations == (Relocation(0, Address(0)),)


@pytest.mark.parametrize(
    ("array", "target", "advice"),
    [
        (np.zeros(2), FLOAT, "v = v.astype(np.float32)"),
        (np.zeros(2, "i4"), UINT, "astype(np.uint32)"),
        (np.zeros(2, ">f4"), FLOAT, "astype(np.float32)"),
        (np.zeros(2, "f2"), BFLOAT, "ml_dtypes.bfloat16"),
        (np.zeros((4, 4, 3), "u1"), UCHAR4, "last axis 4 long"),
        (np.zeros(4, [("tag", "i4"), ("value", "f8")]), ENTRY, "align=True"),
        (np.zeros(2, "u8"), pointer(FLOAT), "cannot hold pointers"),
    ],
)
def test_another_element_type_is_refused_with_the_remedy(array, target, advice):
    found = refusal(array, pointer(target))
    assert found.code == "wrong-element-type"
    assert advice in found.help


SCALARS = st.one_of(st.none(), st.integers(), st.just(10**400), st.floats(), st.complex_numbers(), st.text(max_size=2))
ARRAYS = st.builds(np.zeros, st.sampled_from([(), 0, 2, (2, 4)]), st.sampled_from([*"?bifdFOS", "U2", "M8[s]", PADDED]))
VALUES = st.recursive(
    SCALARS | ARRAYS | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["rows", "data", "x", "y", 0]), inner),
    max_leaves=6,
)
TYPES = [INT, CHAR, BOOL, HALF, BFLOAT, DOUBLE, DIM3, FLOAT2, ENTRY, VIEW, FixedArray("int[2]", INT, 2), Opaque("U", 4)]


@settings(derandomize=True, max_examples=600, deadline=None)
@given(VALUES, st.sampled_from([*TYPES, *map(pointer, TYPES), pointer(None)]))
def test_any_value_gives_bytes_or_a_diagnostic(value, ctype):
    try:
        launch = packed(value, ctype)
    except CudaMagicError as error:
        assert error.diagnostics[0].message.startswith("v")
    else:
        assert len(launch.parameters) == ctype.size
