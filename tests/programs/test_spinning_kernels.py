"""A kernel that spins on a flag is deadlocked only if nothing outside it would set the flag."""

import pytest

import cudamagic

PROGRAM = r"""#include <cstdio>
__global__ void await(volatile int* flag) { while (!*flag) {} }
__global__ void release(volatile int* flag) { *flag = 1; }
int main(int, char** argv) {
    int* flag;
    cudaStream_t first, second;
    cudaStreamCreate(&first), cudaStreamCreate(&second);
    cudaMallocHost(&flag, sizeof *flag);
    *flag = 0;
    await<<<1, 1, 0, first>>>(flag);
    release<<<1, 1, 0, *argv[1] == 's' ? second : first>>>(flag);
    cudaMemsetAsync(flag, 1, sizeof *flag, first);
    if (*argv[1] == 'h') *(volatile int*)flag = 1;
    cudaStreamSynchronize(first);
    printf("done");
}"""


@pytest.mark.parametrize(
    ("setter", "code", "said"),
    [
        ("host", "needs-gpu", "host code, which changes flag"),
        ("stream", "needs-gpu", "another stream"),
        ("nobody", "deadlock", "can never finish"),
    ],
)
def test_what_sets_the_flag_decides(setter, code, said):
    report = cudamagic.run(PROGRAM, device="cpu", args=[setter])
    (error,) = (each for each in report.diagnostics if each.severity == "error")
    assert (error.code, error.line, report.printed) == (code, 2, "") and said in error.message, report
