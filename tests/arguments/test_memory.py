import array
import ctypes
import mmap
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from cudamagic import CudaMagicError
from cudamagic.arguments import dlpack
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.views import is_array, view_of
from cudamagic.model.build import Kernel
from cudamagic.model.launch import Address, Configuration, Dim3, Launch, Relocation


def sealed(*values, const=False):
    memory = Memory()
    indices = [memory.add(name, value) for name, value in zip("abcd", values, strict=False)]
    pointers = tuple(Relocation(8 * index, Address(index), const) for index in indices)
    return memory.seal([Launch(Configuration(Kernel("k"), Dim3(1), Dim3(1)), b"", pointers)])


def refused(*values):
    with pytest.raises(CudaMagicError) as caught:
        sealed(*values)
    return [found.code for found in caught.value.diagnostics]


def test_overlapping_arrays_share_a_region():
    x = np.arange(20, dtype="i4")
    found = sealed(x[6:12], x[2:8], x[12:])
    assert [(each.region, each.offset) for each in found.arrays] == [(0, 16), (0, 0), (1, 0)]
    assert found.regions[0].data.tobytes() == x[2:12].tobytes()


def test_interleaved_views_do_not_overlap():
    x = np.arange(20)
    assert [each.writable for each in sealed(x[::2], x[1::2]).arrays] == [True, True]


def test_a_strided_overlap_is_only_for_reading():
    x = np.arange(20)
    for views in ([x, x[::2]], [as_strided(x, (5, 3), (16, 8))]):
        assert refused(*views) == ["overlapping-views"]
        assert not any(region.writable for region in sealed(*views, const=True).regions)


def test_read_only_memory_needs_a_const_pointer():
    assert refused(b"abc") == ["read-only-array"]
    assert sealed(b"abc", const=True).regions[0].nbytes == 3


def test_only_a_column_major_array_is_warned_of():
    x = np.zeros((4, 6))
    assert [found.code for found in sealed(x.T).diagnostics] == ["column-major"]
    for fine in (x, x[:, ::2], x[::-1], x[:1].T, x[:, 2]):
        assert sealed(fine).diagnostics == []


class OnlyDLPack:
    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **keywords):
        return self.data.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()


def test_other_host_arrays_are_reached_in_place():
    numbers, matrix = array.array("f", [1, 2]), np.zeros((3, 4), "i2")
    for value in (numbers, OnlyDLPack(matrix[1:, ::2])):
        sealed(value).regions[0].data[...] = 7
    assert list(numbers) == [7, 7]
    assert matrix.tolist() == [[0, 0, 0, 0], [7, 0, 7, 0], [7, 0, 7, 0]]


def test_tensors_that_numpy_refuses_are_reached_in_place():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(3, dtype=torch.bfloat16, requires_grad=True)
    sealed(tensor).regions[0].data[...] = 1.5
    assert tensor.tolist() == [1.5] * 3
    assert refused(torch.eye(3).to_sparse()) == ["unusable-array"]
    assert "a = a.contiguous()" in sealed(torch.eye(3).T).diagnostics[0].help
    with pytest.raises(CudaMagicError, match=r"a\.clone\(\)"):
        sealed(torch.ones(1).expand(3))


def test_a_closed_buffer_is_named():
    with mmap.mmap(-1, 8) as mapped:
        pass
    assert is_array(mapped) and refused(mapped) == ["unusable-array"]


def test_an_unknown_dlpack_version_is_refused_not_misread():
    class Newer:
        __dlpack_device__ = np.zeros(1).__dlpack_device__

        def __dlpack__(self, **options):
            capsule = np.zeros(1).__dlpack__(**options)
            ctypes.c_uint32.from_address(dlpack._contents(capsule, b"dltensor_versioned")).value = 2
            return capsule

    with pytest.raises(CudaMagicError, match="DLPack 2"):
        sealed(Newer())


class Edited(OnlyDLPack):
    """A producer of what NumPy does not make: fields of the capsule's tensor are changed."""

    def __init__(self, data, /, flags=0, **fields):
        self.data, self.flags, self.fields = data, flags, fields

    def __dlpack__(self, **keywords):
        capsule = self.data.__dlpack__(**keywords)
        managed = dlpack._Versioned.from_address(dlpack._contents(capsule, b"dltensor_versioned"))
        managed.flags = self.flags
        for name, value in self.fields.items():
            setattr(managed.tensor, name, value)
        return capsule


def test_each_field_of_a_dlpack_tensor_is_honoured():
    x = np.arange(24, dtype="f4")
    assert view_of(Edited(x[:2], byte_offset=8)).data.tolist() == [2, 3]
    assert view_of(Edited(x[:6:2], strides=None)).data.tolist() == [0, 1, 2]
    assert view_of(Edited(x[:4:2], lanes=4)).data.tolist() == [[0, 1, 2, 3], [8, 9, 10, 11]]
    assert view_of(Edited(x[5, ...], shape=None, strides=None)).data.tolist() == 5
    assert view_of(Edited(x[:0], data=0)).data.shape == (0,)
    assert view_of(Edited(x.view("u1"), code=13)).data.dtype.name == "float8_e5m2fnuz"
    for read_only_or_copied in (1, 2):
        assert refused(Edited(x, read_only_or_copied)) == ["read-only-array"]


@pytest.mark.parametrize(("code", "bits"), [(0, 4), (1, 4), (6, 1), (17, 4), (3, 64), (4, 32)])
def test_packed_and_unknown_dlpack_types_are_refused_not_misread(code, bits):
    assert refused(Edited(np.zeros(8, "u1"), code=code, bits=bits)) == ["unusable-array"]


def test_a_dlpack_producer_need_take_no_stream_and_is_let_go():
    class Plain(OnlyDLPack):
        def __dlpack__(self, stream=None):
            if stream is not None:
                raise RuntimeError("no streams here")
            return self.data.__dlpack__()

        def __dlpack_device__(self):
            return 2, 0

    data = np.zeros(4)
    view, owner = view_of(Plain(data)), weakref.ref(data)
    assert (view.on_device, view.streams, view.pointer) == (True, (1,), data.ctypes.data)
    del data
    assert owner() is not None
    del view
    assert owner() is None


def on_card(**entries):
    """Nothing reads its memory before a kernel runs."""
    interface = {"shape": (3, 2), "typestr": "<f4", "data": (1 << 40, False), "version": 0} | entries
    return SimpleNamespace(__cuda_array_interface__=interface, requires_grad=False)  # as Warp's arrays have


def test_each_entry_of_the_cuda_array_interface_is_honoured():
    for stream, waited in ((None, (1,)), (0, (1,)), (1, (1,)), (2, (1, 2)), (4096, (1, 4096))):
        assert sealed(on_card(version=3, stream=stream)).regions[0].streams == waited
    for strides, kept in ((None, None), ((8, 4), None), ([16, -4], (16, -4))):
        assert sealed(on_card(strides=strides)).regions[0].strides == kept
    for pointer in (0, None, 1 << 40):  # before version 2, that of an empty array was anything
        assert sealed(on_card(shape=(0, 2), data=(pointer, False))).regions[0].nbytes == 0
    padded = np.dtype([("mass", "f8"), ("kind", "i1")], align=True)
    assert sealed(on_card(typestr=padded.str, descr=padded.descr)).arrays[0].dtype == padded
    assert sealed(on_card(descr=[("", "<f4")], mask=None)).arrays[0].dtype == np.float32
    assert refused(on_card(data=(1 << 40, True))) == ["read-only-array"]
    assert refused(on_card(mask=on_card(typestr="|b1"))) == ["unusable-array"]
