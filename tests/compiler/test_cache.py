import os
import resource
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from cudamagic.compiler import builder
from cudamagic.compiler.cache import DiskCache, MemoryCache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    path = tmp_path / "ma mémoire"
    monkeypatch.setenv("CUDAMAGIC_CACHE_DIR", str(path))
    return path


@pytest.fixture
def compiles(monkeypatch):
    """Counts real compiles, and keeps nothing in memory, as if each build were in a new process."""
    counted, compile_both = [], builder.compile_both
    monkeypatch.setattr(builder, "_in_memory", MemoryCache(max_entries=0))
    monkeypatch.setattr(builder, "compile_both", lambda *given: counted.append(1) or compile_both(*given))
    return counted


def storing(value, top=""):
    return f"{top}\n__global__ void k(int* x) {{ *x = {value}; }} // {uuid.uuid4()}"


def test_an_unchanged_cell_is_compiled_once(compiled, cache, compiles):
    text = storing(1)
    assert compiled(text) == compiled(text)
    assert len(compiles) == 1


def test_each_option_device_and_compiler_has_its_own_build(compiled, monkeypatch):
    text = storing("N")
    variants = [{}, {"fast_math": True}, {"std": "20"}, {"compiler_options": ["-maxrregcount 32"]}, {"device": "t4"}]
    keys = {compiled(text, defines={"N": 1}, **options).key for options in variants}
    assert "77002" in compiled(text, defines={"N": 77002}).ptx
    monkeypatch.setattr(builder, "_compiler_identity", lambda: "another")
    assert len(keys | {compiled(text, defines={"N": 1}).key}) == len(variants) + 1


@pytest.mark.parametrize(
    ("top", "options"),
    [
        ('#include "sub dir/outer.cuh"', {}),
        ("#include <outer.cuh>", {"include_dirs": ["sub dir"]}),
        ("#include <outer.cuh>", {"compiler_options": ["-I", "sub dir"]}),
        ('#define WHICH "sub dir/outer.cuh"\n#include WHICH', {}),
        ("", {"compiler_options": ["--pre-include=sub dir/outer.cuh"]}),
    ],
)
def test_an_edited_header_is_never_stale(compiled, folder, top, options):
    (folder / "sub dir").mkdir()
    (folder / "sub dir/outer.cuh").write_text('#pragma once\n#include "inner.cuh"\n#include "outer.cuh"\n')
    inner, text = folder / "sub dir/inner.cuh", storing("value", top)
    for value in ("77001", "77002"):
        inner.write_text(f"constexpr int value = {value};")
        os.utime(inner, (0, 0))
        assert value in compiled(text, **options).ptx


def test_a_header_that_appears_is_noticed(compiled, folder):
    text = storing("VALUE", '#if __has_include("late.h")\n#define VALUE 77002\n#else\n#define VALUE 77001\n#endif')
    assert "77001" in compiled(text).ptx
    (folder / "late.h").touch()
    assert "77002" in compiled(text).ptx


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-9] + b"123456789"])
def test_a_corrupt_entry_costs_one_recompile(compiled, cache, compiles, damage):
    text = storing(1)
    first = compiled(text)
    (entry,) = (cache / "builds").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiled(text) == compiled(text) == first
    assert len(compiles) == 2


def test_a_cache_that_cannot_be_made_costs_a_recompile(compiled, cache, compiles):
    cache.write_text("a file is in the way")
    text = storing(1)
    assert compiled(text).ptx == compiled(text).ptx
    assert len(compiles) == 2


def test_a_full_disk_leaves_no_part_of_an_entry(cache):
    disk, limits = DiskCache("test"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        disk.put("key", bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (disk.get("key"), list((cache / "test").iterdir())) == (None, [])


def test_the_cache_is_private_and_a_shared_folder_is_not_trusted(cache):
    disk = DiskCache("test")
    disk.put("key", b"data")
    assert disk.get("key") == b"data"
    assert [path.stat().st_mode & 0o077 for path in (cache / "test", cache / "test/key")] == [0, 0]
    (cache / "test").chmod(0o777)
    assert disk.get("key") is None


@pytest.mark.parametrize("limits", [{"max_entries": 20}, {"max_bytes": 20 * 1032}])
def test_the_cache_is_bounded_and_keeps_the_newest(cache, limits):
    disk = DiskCache("test", **limits)
    for number in range(60):
        disk.put(str(number), bytes(1000))
        os.utime(cache / "test" / str(number), (number, number))
        assert len(list((cache / "test").iterdir())) <= 20
    assert (disk.get("0"), disk.get("59")) == (None, bytes(1000))


def test_concurrent_users_see_whole_entries_or_none(cache):
    def use(number):
        disk, key = DiskCache("test", max_entries=3), str(number % 5)
        disk.put(key, key.encode() * 50_000)
        return disk.get(key) in (None, key.encode() * 50_000)

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(use, range(200)))


def test_threads_compile_at_once(compiled):
    with ThreadPoolExecutor(4) as threads:
        builds = list(threads.map(lambda value: compiled(storing(value)), range(77000, 77008)))
    assert all(str(77000 + index) in build.ptx for index, build in enumerate(builds))


def test_a_user_without_a_home_has_no_cache(monkeypatch):
    monkeypatch.setenv("CUDAMAGIC_CACHE_DIR", "~no-such-user/cache")
    disk = DiskCache("builds")
    disk.put("key", b"data")
    assert disk.get("key") is None
