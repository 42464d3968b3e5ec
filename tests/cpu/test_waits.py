"""Mistakes around barriers, warp functions and asynchronous copies, beside correct code that looks like them.

Each table is compiled once. A row is a kernel's body, and words of its report or None.
"""

import functools

import numpy as np
import pytest
from cpu.launching import assembled, compiled, launch, only_fault

from cudamagic.backends.cpu.codegen import program
from cudamagic.devices.models import model

PRELUDE = """
#define ALL 0xffffffff
#define HALVING for (int d = 16; d; d /= 2)
#define ROUNDS for (int r = 0; r < 4; r++)
#define COPY(to, ...) asm volatile("cp.async.ca.shared.global [%0], [%1], " #__VA_ARGS__ ";" \\
    :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from))
#define COMMIT asm volatile("cp.async.commit_group;")
#define WAIT(n) asm volatile("cp.async.wait_group " #n ";")
__device__ void count(int times, bool sync) { for (int i = 0; i < times; i++) if (sync) __syncthreads(); }
__device__ void fetch(int& v, int d) { v += __shfl_down_sync(ALL, v, d); }
__device__ void put(int* p, int v, int n) { if (n) put(p, v, n - 1); else *p = __shfl_down_sync(ALL, v, 1); }
"""
START = """int t = threadIdx.x, lane = t % 32, v = x[t], *from = x + t;
__shared__ __align__(16) int s[100][64]; out += blockIdx.x * 64;"""

SKIPS = "skip the __syncthreads()"
BARRIERS = {
    "a reduction": ("for (int d = 32; d; d /= 2) { if (t >= d) continue; __syncthreads(); }", SKIPS),
    "one round": ("ROUNDS { if (t == 9 && r == 1) continue; __syncthreads(); }", SKIPS),
    "the last round": ("ROUNDS { if (r < 3 || t < 32) __syncthreads(); }", SKIPS),
    "a while loop": ("int r = 0; while (r++ < 4) { if (t >= n) continue; v += __syncthreads_count(1); }", SKIPS),
    "a whole inner loop": ("ROUNDS { if (t >= n) continue; count(2, true); }", SKIPS),
    "the second of two": ("do { __syncthreads(); if (t == 5) continue; __syncthreads(); } while (n--);", "barriers"),
    "uneven inner loops": ("ROUNDS count(1 + t / 32, true);", SKIPS),
    "a branch with a store after it": ("if (t < n) __syncthreads(); *s[t] = v;", SKIPS),
    "a break with a store after it": ("ROUNDS { __syncthreads(); if (t < 9) break; } *s[t] = v;", SKIPS),
    "a branch that all take alike": ("if (t < 2 * n) __syncthreads(); if (t > 2 * n) count(1, 1); *s[t] = v;", None),
    "a sync in a branch": ('if (t < n) asm volatile("barrier.sync 0;"); *s[t] = v;', SKIPS),
    "a sync in each branch": (
        'if (t < n) asm("barrier.sync 0;"); else { v++; asm("barrier.sync 0;"); } *s[t] = v;',
        None,
    ),
    "a return between inner loops": ("ROUNDS { if (r == 2 && t > n) return; count(3, n); }", None),
    "a spin by continue": ("while (n) { if (atomicAdd(x + 99, 1) % 3) continue; __syncthreads(); n--; }", None),
    "strides of their own": ("for (int i = 0; i < 96; i += 1 + t % 2) if (i % 32 == 0) __syncthreads();", None),
    "an early return": ("if (t >= n) return; ROUNDS { if (r % 2) continue; __syncthreads(); }", None),
    "a return in the loop": ("HALVING { if (t >= d) return; if (d > 1) __syncthreads(); }", None),
    "a ragged end": ("for (int i = t; i < 64 + n; i += 64) if (n) __syncthreads();", None),
    "barriers switched off": ("ROUNDS { count(t, !n); count(t % 7, !n); if (r) __syncthreads(); count(2, n); }", None),
    "a continue after it": ("ROUNDS { if (r != 2) __syncthreads(); if (t % 2) continue; v++; }", None),
    "two loops with one head": ("do { do v = v * 5 + 1; while (v & 8); __syncthreads(); } while (--n);", None),
    "a ragged loop within a spin": (
        "ROUNDS { v += atomicAdd(x + 99, 1); for (int i = t; i < 99; i += 64) if (i < 64) __syncthreads(); "
        "if (t < 9) return; } *s[t] = v;",
        None,
    ),
    "a spin before it": ("if (!t) while (!atomicAdd(x + 99, 0)) {} ROUNDS if (r % 2) __syncthreads();", None),
}

RETURN = "if (t >= n) return;"
MASK = f"unsigned mask = __ballot_sync(ALL, t < n); {RETURN}"
SUM = "if (!lane) atomicAdd(out, v);"
SHUFFLES = {
    "a neighbour": (f"{RETURN} out[t] = __shfl_down_sync(ALL, v, 1) - v;", "lane 18, which has returned"),
    "a double": (f"{RETURN} double f = v; HALVING f += __shfl_xor_sync(ALL, f, d); out[t] = f;", "has returned"),
    "a partial sum": (f"{RETURN} HALVING v += __shfl_down_sync(ALL, v, d); if (!lane) s[0][t] = v;", "has returned"),
    "a branch": ("if (t < 8) out[t] = __shfl_down_sync(ALL, v, 4);", "has returned"),
    "fewer trips": ("for (int i = t; i < n; i += 64) out[i] = __shfl_xor_sync(ALL, v, 2);", "has returned"),
    "a reference": (f"{RETURN} HALVING fetch(v, d); {SUM}", "has returned"),
    "a fixed mask": ("if (lane < 16) out[t] = v + __shfl_down_sync(0xffff, v, 16);", "lane 16, which its mask leaves"),
    "a minimum": (f"{MASK} HALVING v = min(v, __shfl_down_sync(mask, v, d)); out[t] = v;", "its mask leaves out"),
    "a union": (f"{RETURN} HALVING v |= __shfl_down_sync(ALL, v, d); if (!lane) out[t] = v;", "has returned"),
    "an open condition": (f"{RETURN} out[t] = (v < 0) | (__shfl_down_sync(ALL, v, 1) != v);", "has returned"),
    "an index": (f"{RETURN} out[t] = x[__shfl_xor_sync(ALL, v, 31)];", "has returned"),
    "another function": ("if (lane < 16) v = __shfl_xor_sync(ALL, v, 1); __syncwarp();", "can never finish"),
    "a computed mask": (f"{MASK} double f = v; HALVING f += __shfl_down_sync(mask, f, d); v = f; {SUM}", None),
    "a guard": (f"{RETURN} HALVING {{ int o = __shfl_down_sync(ALL, v, d); if (t + d < n) v += o; }} {SUM}", None),
    "a factor of zero": (f"{RETURN} HALVING v += __shfl_down_sync(ALL, v, d) * (t + d < n); {SUM}", None),
    "a negative zero": (f"{RETURN} out[t] = v + __shfl_down_sync(ALL, v, 1) * -float(t + 1 < n);", None),
    "a settled condition": (f"{RETURN} out[t] = (t == n - 1) | (__shfl_down_sync(ALL, v, 1) != v);", None),
    "a constant condition": (f"{RETURN} out[t] = true | (__shfl_down_sync(ALL, v, 1) != v);", None),
    "a replacement": (f"{RETURN} v = __shfl_down_sync(ALL, v, 1); if (t == n - 1) v = 0; out[t] = v;", None),
    "a replaced reference": (f"{RETURN} fetch(v, 1); int* volatile p = &v; *p = 0; out[t] = v;", None),
    "unwanted lanes": ("if (lane >= 16) return; HALVING if (d < 16) fetch(v, d); s[0][t] = v;", None),
    "a scan": (f"{RETURN} HALVING v += __shfl_up_sync(ALL, v, d); out[t] = v;", None),
    "a fused sum": (f"{MASK} HALVING v = fmaf(v, 0.5f, __shfl_down_sync(mask, 1.0f, d)); {SUM}", None),
    "unused bits": (f"{RETURN} out[t] = __funnelshift_r(v, __shfl_down_sync(ALL, v, 1), n - 50);", None),
    "an unused word": (f"{RETURN} out[t] = (long)__shfl_down_sync(ALL, v, 1) << 32 | v;", None),
    "an unused part": (f"{RETURN} out[t] = __double2loint(__hiloint2double(__shfl_down_sync(ALL, v, 1), v));", None),
    "a local variable": (f"{RETURN} put(&v, v, 1); if (t < n - 1) out[t] = v;", None),
}

UNFINISHED = "nothing has waited for the asynchronous copy"
COPIES = {
    "its own": ("COPY(&s[0][t], 4); COMMIT; out[t] = s[0][t];", UNFINISHED),
    "only a barrier": ("COPY(&s[0][t], 4); COMMIT; __syncthreads(); out[t] = s[0][63 - t];", UNFINISHED),
    "a write": ("COPY(&s[0][t], 4); s[0][t] = -1;", UNFINISHED),
    "a pointer": ("int* volatile p = s[0] + t; COPY(p, 4); out[t] = *p;", UNFINISHED),
    "a late wait": ("COPY(&s[0][t], 4); COMMIT; __syncthreads(); WAIT(0); out[t] = s[0][t / 2];", "in no fixed order"),
    "a misaligned part": ("from = x + 1; COPY(s[t], 16, 8);", "must start at a multiple of 16"),
    "the wait for all": ('COPY(&s[0][t], 4); asm volatile("cp.async.wait_all;"); out[t] = s[0][t];', None),
    "a long queue": (
        "for (auto& row : s) COPY(row + t, 4); COMMIT; WAIT(0); for (auto& row : s) v += row[t]; out[t] = v;",
        None,
    ),
    "one never needed": ("s[0][t] = 0; out[t] = s[0][t]; COPY(&s[0][t], 4);", None),
}

SET = "if (!t) s[0][0] = 1; __syncthreads();"
RACE = "threads race"
REUSES = {
    "a broadcast total": (
        f"{SET} v = s[0][0]; HALVING v += __shfl_xor_sync(ALL, v, d); if (!lane) s[t][0] = v; out[t] = v;",
        RACE,
    ),
    "some have returned": (f"{RETURN} {SET} v = s[0][0]; __syncwarp(); if (!t) s[0][0] = v + 1; out[t] = v;", RACE),
    "global memory": ("v = *out + __activemask(); out[t] = v;", RACE),
    "within each warp": ("s[0][t] = v; __syncwarp(); v = s[0][t & 32]; __syncwarp(); s[0][t] = -v; out[t] = v;", None),
    "in step": ("s[0][t] = v; volatile int* p = s[0] + t; if (t < 48) HALVING *p += p[d]; out[t] = *p;", None),
}

TABLES = {"barriers": BARRIERS, "shuffles": SHUFFLES, "copies": COPIES, "reuses": REUSES}


@functools.cache
def built(table):
    kernels = (
        f"__global__ void {name.replace(' ', '_')}(int* x, int* out, long n) {{ {START} {body} }}"
        for name, (body, _) in TABLES[table].items()
    )
    return compiled("\n".join([PRELUDE, *kernels]), model("a100"))


def run(table, name, block=64):
    arrays = np.arange(1, 257, dtype=np.int32), np.zeros(128, np.int32)
    return launch(built(table), *arrays, 50, grid=2, block=block, kernel=name.replace(" ", "_"))


@pytest.mark.parametrize(("table", "name"), [(table, name) for table in TABLES for name in TABLES[table]])
def test_a_mistake_is_told_from_correct_code(table, name):
    _, words = TABLES[table][name]
    execution = run(table, name)
    assert words in only_fault(execution).message if words else not execution.diagnostics


def test_lanes_past_the_block_may_only_be_added():
    assert not run("shuffles", "a partial sum", block=40).diagnostics
    assert "lies past the end of the block" in only_fault(run("shuffles", "a neighbour", block=40)).message


def test_optimised_code_finds_the_same(monkeypatch):
    rows = list(zip(TABLES, ["one round", "a double", "only a barrier", "a broadcast total"], strict=True))
    before = [only_fault(run(*row)) for row in rows]
    monkeypatch.setattr(program, "_SECONDS_TO_OPTIMISE", 0)
    program.program_for.cache_clear()
    assert [only_fault(run(*row)) for row in rows] == before


def test_nested_loops_with_one_header_are_no_skipped_barrier():
    ptx = """.entry k() { .reg .b32 %r<2>; .reg .pred %p; mov.u32 %r0, %tid.x; mov.u32 %r1, 0;
        TOP: shr.u32 %r0, %r0, 1; setp.ne.u32 %p, %r0, 0; @%p bra TOP;
        bar.sync 0; add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 3; @%p bra TOP; ret; }"""
    execution = launch(assembled(ptx), block=64)
    assert execution.blocks_run == 1 and not execution.diagnostics


def test_warp_functions_without_a_mask_take_the_active_lanes():
    ptx = """.entry k(.param .u64 out) { .reg .b32 %r<3>; .reg .b64 %d<2>; .reg .pred %p;
        mov.u32 %r0, %tid.x; setp.lt.u32 %p, %r0, 8; @!%p ret;
        vote.ballot.b32 %r1, %p; shfl.bfly.b32 %r2, %r0, 1, 31; mad.lo.u32 %r1, %r2, 1000, %r1;
        ld.param.u64 %d0, [out]; mad.wide.u32 %d1, %r0, 4, %d0; st.u32 [%d1], %r1; ret; }"""
    out = np.zeros(8, np.int32)
    assert not launch(assembled(ptx), out, block=32).diagnostics
    assert list(out) == [1000 * (lane ^ 1) + 255 for lane in range(8)]


def test_a_library_may_count_on_a_warp_keeping_in_step():
    """As CUDA 12's CUB does where a raking reduction reuses its grid. Code without lines is a library's."""
    ptx = """.entry k(.param .u64 out) { .shared .align 4 .b32 s[64]; .reg .b32 %r<5>; .reg .b64 %d;
        mov.u32 %r0, %tid.x; mov.u32 %r1, s; mad.lo.u32 %r2, %r0, 4, %r1; st.shared.u32 [%r2], %r0; bar.sync 0;
        xor.b32 %r3, %r0, APART; mad.lo.u32 %r3, %r3, 4, %r1; ld.shared.u32 %r4, [%r3];
        st.volatile.shared.u32 [%r2], %r4; ld.volatile.shared.u32 %r4, [%r2];
        ld.param.u64 %d, [out]; mad.wide.u32 %d, %r0, 4, %d; st.u32 [%d], %r4; ret; }"""
    out = np.zeros(64, np.int32)
    assert not launch(assembled(ptx.replace("APART", "1")), out, block=64).diagnostics
    assert list(out) == [thread ^ 1 for thread in range(64)]
    assert only_fault(launch(assembled(ptx.replace("APART", "32")), out, block=64)).code == "race"
