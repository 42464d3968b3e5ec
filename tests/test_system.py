import os

import pytest

from cudamagic import system


def machine(root, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, "proc/meminfo": "MemAvailable: 8000 kB", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


QUOTAS = {
    "none": ("0::/", {}, 64),
    "v2 unlimited": ("0::/", {"cpu.max": "max 100000"}, 64),
    "v2": ("0::/", {"cpu.max": "200000 100000"}, 2),
    "v2 fraction": ("0::/", {"cpu.max": "75000 50000"}, 2),
    "v2 under one core": ("0::/", {"cpu.max": "10000 100000"}, 1),
    "v2 more than there are": ("0::/", {"cpu.max": "9900000 100000"}, 64),
    "v2 own group": ("0::/a/b:c", {"a/cpu.max": "800000 100000", "a/b:c/cpu.max": "300000 100000"}, 3),
    "v2 parent": ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
    "v2 another's group": ("0::/a", {"a/cpu.max": "max 100000", "b/cpu.max": "100000 100000"}, 64),
    "v1 unlimited": ("3:cpu,cpuacct:/", v1("cpu", -1), 64),
    "v1 parent": ("4:cpuset:/x\n3:cpu,cpuacct:/a/b\n0::/", v1("cpu/a", 500000) | v1("cpu/a/b", -1), 5),
    "v1 in Docker": ("3:cpu,cpuacct:/docker/1f", v1("cpu", 200000), 2),
    "v1 nested in Docker": ("3:cpu,cpuacct:/docker/1f/job", v1("cpu", 600000) | v1("cpu/job", 300000), 3),
}


@pytest.mark.parametrize(("groups", "files", "cores"), QUOTAS.values(), ids=QUOTAS)
def test_the_tightest_cpu_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert system.usable_cores(machine(tmp_path, groups, files)) == cores


def test_the_memory_limit_of_a_parent_group_counts(tmp_path):
    files = {"a/memory.max": "1000", "a/memory.current": "900", "a/memory.stat": "anon 600\ninactive_file 200"}
    files |= {"a/b/memory.max": "max", "a/b/memory.current": "500"}
    assert system.available_memory(machine(tmp_path, "0::/a/b", files)) == 300


def test_a_memory_file_is_not_inherited_and_needs_no_help_from_python(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(system.memory_file(), "w+b", buffering=0) as file:
        file.write(b"abc")
        assert os.pread(file.fileno(), 8, 0) == b"abc"
        assert not os.get_inheritable(file.fileno())
