"""The cells with which `survival.py` mistreats a notebook. One that succeeds adds 1 to every 65,536th of x and y."""

from typing import NamedTuple

STRIDE = 65536
SPIN = "for (;;) *(volatile int*)x = 0;"
LAUNCH = "k<<<1, 1>>>(x, y, n);"
MILLION = "for (int i = 0; i < 1000000; i++)"
PROGRAM = """int main() {
    int n, *x, *y;
    if (scanf("%d", &n) != 1) return 1;
    cudaMalloc(&x, 4 * n);
    cudaMalloc(&y, 4 * n);
    cudaMemset(x, 0, 4 * n);
    cudaMemset(y, 0, 4 * n);
    k<<<1, 1>>>(x, y, n);
    return cudaDeviceSynchronize();
}"""
TICK = """__global__ void tick(int* count) { ++*count; }
int *count, seen = 0; cudaMalloc(&count, 4); cudaMemset(count, 0, 4);
"""
MAGIC = "%%cuda_launch --device {device} {flags}\n{source}"
EXTENSION = '''source = r"""{source}"""
module = cudamagic.load_inline("rough", "", source, functions=["go"], device="{device}", timeout={timeout})
tensor = torch.from_numpy(both).to("cuda" if "{device}" == "gpu" else "cpu")
module.go(tensor[0], tensor[1], n)
both[:] = tensor.cpu().numpy()'''
NUMBA = """@cuda.jit
def jitted(x, y, n):
    for i in range(0, n, {stride}):
        x[i] += 1
        y[i] += 1 + (n == -{edit})
    {ending}
"""


class Rough(NamedTuple):
    ending: str = ""  # of the kernel
    flags: str = ""
    header: str = ""
    launch: str = LAUNCH
    blow: str = ""  # "stop" or "kill", at a random moment within `seconds`
    seconds: float = 0
    may_succeed: bool = True
    updates: bool = True  # whether success changes the notebook's arrays
    timeout: float | None = None
    in_python: str = ""  # the ending, for Numba
    form: str = MAGIC
    setup: str = ""  # Python that runs undisturbed beforehand. If it fails, this kind is left out

    def cell(self, device: str, edit: int) -> str:
        body = f"for (int i = 0; i < n; i += {STRIDE}) x[i]++, y[i] += 1 + (n == -{edit});\n{self.ending}"
        source = f"{self.header}\n__global__ void k(int* x, int* y, int n) {{ {body} }}\n{self.launch}"
        flags = f"{self.flags} --timeout {self.timeout}" if self.timeout else self.flags
        in_python = {"timeout": self.timeout, "ending": self.in_python, "stride": STRIDE, "edit": edit}
        return self.form.format(device=device, flags=flags, source=source, **in_python)


MISHAPS = {
    "good": Rough(),
    "fault": Rough("x[n + 50000000] = 1;", in_python="x[n + 50000000] = 1", may_succeed=False),
    "timeout": Rough(SPIN, in_python="while n: cuda.atomic.xor(x, 1, 1)", timeout=0.2, may_succeed=False),
    "stop while running": Rough(
        SPIN, in_python="while n: cuda.atomic.xor(x, 1, 1)", blow="stop", seconds=1, may_succeed=False
    ),
    "stop at any time": Rough(blow="stop", seconds=0.3),
    "kill": Rough(blow="kill", seconds=0.3),
}
# Each of these meets each mishap. Its `seconds` are about how much longer than a plain cell it takes.
FEATURES = {
    "reads": Rough(
        launch=f"{TICK}while (seen < 400) {{ tick<<<1, 1>>>(count); cudaMemcpy(&seen, count, 4, cudaMemcpyDefault);\n"
        f"if (seen == 200) {LAUNCH} }}",
        seconds=0.3,
    ),
    "streams": Rough(
        launch=f"""{TICK}cudaStream_t one, other; cudaEvent_t done; int* pinned; cudaMallocHost(&pinned, 4);
        cudaStreamCreate(&one); cudaStreamCreate(&other); cudaEventCreate(&done);
        k<<<1, 1, 0, one>>>(x, y, n); cudaEventRecord(done, one); tick<<<1, 1, 0, other>>>(count);
        cudaStreamWaitEvent(other, done); cudaMemcpyAsync(pinned, x, 4, cudaMemcpyDefault, other);
        cudaStreamSynchronize(other); seen = *pinned; printf("%d", seen); cudaFreeHost(pinned);""",
        seconds=0.3,
    ),
    "a graph": Rough(
        launch="""cudaStream_t side; cudaGraph_t graph; cudaGraphExec_t ready; cudaStreamCreate(&side);
        cudaStreamBeginCapture(side, cudaStreamCaptureModeGlobal);
        for (int i = 0; i < 200; i++) k<<<1, 1, 0, side>>>(x, y, i == 100 ? n : 0);
        cudaStreamEndCapture(side, &graph); cudaGraphInstantiate(&ready, graph); cudaGraphLaunch(ready, side);""",
        seconds=0.3,
    ),
    "a texture": Rough(
        launch=f"""__global__ void fetch(cudaTextureObject_t image, int* x) {{ x[1] = tex2D<float>(image, 3, 4); }}
        fetch<<<1, 1>>>(image, x); {LAUNCH} fetch<<<1, 1>>>(image, x);""",
        setup="image = np.ones((512, 512), 'f4')",
    ),
    "a child launch": Rough(
        launch=f"__global__ void parent(int* x, int* y, int n) {{ {LAUNCH} }}\nparent<<<1, 1>>>(x, y, n);", seconds=0.3
    ),
    "--trace": Rough(flags="--trace (0, 0)", seconds=0.3),
    "--why": Rough(flags="--why y[0]", seconds=0.5),
    "--sweep": Rough(flags="--sweep A=[1,2,3]", header="#define A 1", launch="k<<<1, 1, 4 * A>>>(x, y, n);", seconds=1),
    "--profile": Rough(flags="--profile --map", seconds=0.5),
    "a program's input": Rough(
        flags="--stdin 700", header="#include <cstdio>", launch=PROGRAM, updates=False, seconds=2
    ),
    "load_inline": Rough(
        launch="void go(torch::Tensor x, torch::Tensor y, int n) "
        "{ k<<<1, 1>>>(x.data_ptr<int>(), y.data_ptr<int>(), n); }",
        form=EXTENSION,
        setup="import cudamagic, torch",
        seconds=0.5,
    ),
    "Numba": Rough(
        form=NUMBA + "%cuda_launch --device {device} {flags} jitted[1, 1](x, y, n)",
        setup="from numba import cuda; cuda.compile_ptx(lambda: None, (), cc=(7, 5))",
        seconds=0.3,
    ),
}


def _amid(feature: Rough, mishap: Rough) -> Rough:
    changes = {name: value for name, value in mishap._asdict().items() if value != Rough._field_defaults[name]}
    return feature._replace(**changes | {"seconds": feature.seconds + mishap.seconds})


KINDS = {
    **MISHAPS,
    "stop at once": Rough(blow="stop", seconds=0.05),
    "stop while tuning": Rough("x[1] = A;", "--tune A=range(1000)", blow="stop", seconds=1, may_succeed=False),
    "assert": Rough("assert(n == 0);", may_succeed=False),
    "stop while compiling": Rough(
        "#pragma unroll\nfor (int i = 0; i < 3000; i++) y[1] ^= x[y[i] & 7];", blow="stop", seconds=1
    ),
    "stop while including": Rough(header="#include <cooperative_groups.h>", blow="stop", seconds=0.5),
    "stop while planning": Rough(launch=f"for (;;) {LAUNCH}", blow="stop", seconds=1, may_succeed=False),
    "stop while printing": Rough('for (;;) printf("%d\\n", n);', blow="stop", seconds=1, may_succeed=False),
    "stop while checking": Rough(flags="--sanitize --profile --bench", blow="stop", seconds=1),
    "kill while tuning": Rough("x[1] = A;", "--tune A=range(4)", blow="kill", seconds=0.5),
    "stop while asking for input": Rough(
        header="#include <cstdio>", launch=PROGRAM, blow="stop", seconds=6, may_succeed=False
    ),
    **{
        f"{mishap}, amid {feature}": _amid(FEATURES[feature], MISHAPS[mishap])
        for feature in FEATURES
        for mishap in MISHAPS
    },
}
# These take seconds each, and leave the arrays alone, since n is never positive.
LONG_KINDS = {
    f"stop a million {what}": Rough(launch=f"{MILLION} {launch}", blow="stop", seconds=seconds, updates=False)
    for what, launch, seconds in [
        ("launches", "k<<<1, 1>>>(x, y, 0);", 6),
        ("arguments", "k<<<1, 1>>>(x, y, -i);", 8),
        ("offsets", "k<<<1, 1>>>(x + i, y, 0);", 16),
        ("grids", "k<<<1 + i, 1>>>(x, y, -i);", 18),
    ]
}
