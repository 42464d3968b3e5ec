"""A program goes on after a finding that it can survive, and fails at its end unless the finding is waived."""

import pytest

import cudamagic

PROGRAM = r"""#include <cstdio>
#include <cstdlib>
__global__ void wrong(int* x) {
    int i = blockIdx.x * 64 + threadIdx.x;
    x[64 * 500] = i + 1;
    x[i] += 1;
}
__global__ void waived(int* x) {
    int i = blockIdx.x * 64 + threadIdx.x;
    x[64 * 500] = i + 1;  // cudamagic: allow race
    x[i] += 1;
}
__global__ void unset(int* x) {
    __shared__ int s[64];
    int i = blockIdx.x * 64 + threadIdx.x;
    if (i == 0) x[64 * 500] = s[1];
    x[i] += 1;
}
int main(int, char** words) {
    int *x, sum = 0;
    cudaMallocManaged(&x, 4 * (64 * 500 + 1));
    cudaMemset(x, 0, 4 * (64 * 500 + 1));
    for (char* step = words[1]; *step; step++) {
        if (*step == 'r') wrong<<<500, 64>>>(x);
        if (*step == 'w') waived<<<500, 64>>>(x);
        if (*step == 'u') unset<<<500, 64>>>(x);
        if (*step == 'o') waived<<<502, 64>>>(x);
    }
    cudaDeviceSynchronize();
    for (int i = 0; i < 64 * 500; i++) sum += x[i];
    printf("%d rounds\n", sum / (64 * 500));
}
"""


def play(steps, device, **flags):
    report = cudamagic.run(PROGRAM, device=device, args=[steps], timeout=120, **flags)
    codes = [each.code for each in report.diagnostics if each.severity == "error"]
    assert report.ok == (not codes)
    return codes, report.printed


@pytest.mark.parametrize(
    ("steps", "allow", "codes"),
    [
        ("rrr", [], ["race"]),
        ("uru", [], ["unwritten-shared", "race"]),
        ("uru", ["race"], ["unwritten-shared"]),
        ("uru", ["race", "unwritten-shared"], []),
        ("www", [], []),
    ],
)
def test_the_output_is_whole(device, steps, allow, codes):
    assert play(steps, device, allow=allow) == (codes, "3 rounds\n")


def test_a_bad_access_still_ends_it(device):
    assert play("ro", device) == (["race", "out-of-bounds"], "")
    assert play("ro", device, allow="race") == (["out-of-bounds"], "")
