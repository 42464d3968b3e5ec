"""`cublasSgemm` in a program on the CPU engine, beside NumPy's product of the same matrices. The target is 1.5x.

    OPENBLAS_NUM_THREADS=1 python benchmarks/libraries.py [SIZE ...]

Each time is the median CPU time of 200 calls, or of 9 large ones. On the CPU engine a call has ended when it returns.
"""

import statistics
import sys
import time
import timeit

import numpy as np

import cudamagic

PROGRAM = r"""#include <cublas_v2.h>
#include <curand.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
double seconds() {
    timespec now;
    syscall(SYS_clock_gettime, CLOCK_PROCESS_CPUTIME_ID, &now);  // the C library's clocks are watched, which takes time
    return now.tv_sec + now.tv_nsec / 1e9;
}
int main(int, char** argv) {
    int n = atoi(argv[1]);
    float *a, *b, *c, one = 1, zero = 0;
    cublasHandle_t handle;
    curandGenerator_t generator;
    cublasCreate(&handle);
    curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT);
    for (float** each : {&a, &b, &c}) {
        cudaMalloc(each, sizeof(float) * n * n);
        curandGenerateUniform(generator, *each, n * n);
    }
    for (int round = atoi(argv[2]); round--;) {
        double began = seconds();
        cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a, n, b, n, &zero, c, n);
        printf("%f\n", seconds() - began);
    }
}
"""


def compare(size: int) -> None:
    rounds = 9 if size > 512 else 200
    report = cudamagic.run(PROGRAM, device="cpu", args=[str(size), str(rounds)])
    report.raise_for_errors()
    ours = statistics.median(map(float, report.printed.split()))
    a, b = np.random.default_rng(0).random((2, size, size), np.float32)
    peer = statistics.median(timeit.repeat(lambda: a @ b, timer=time.process_time, number=1, repeat=rounds))
    print(f"{size} x {size}: cublasSgemm {1000 * ours:.2f} ms, NumPy {1000 * peer:.2f} ms, {ours / peer:.2f}x")


if __name__ == "__main__":
    for given in sys.argv[1:] or ("128", "256", "512", "1024", "2048"):
        compare(int(given))
