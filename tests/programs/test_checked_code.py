"""The checked kernels of a program for a GPU, which can be built without one."""

from dataclasses import replace

from cudamagic.backends.gpu.checked_build import IN_PLACE, READS_AND_WRITES, WRITES
from cudamagic.compiler.nvcc import find_nvcc
from cudamagic.frontends.program.building import build_program
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.pipeline.state import Transcript
from cudamagic.runtime.process import devices


def test_a_call_that_the_text_hides_still_gets_kernels_checked_in_place():
    source = Source("""#define ADD(kind) cudaGraph##Add##kind##Node
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
        int main() { return ADD(Kernel)(nullptr, nullptr, nullptr, 0, nullptr); }""")
    card = replace(devices.resolve("cpu")[0], ordinal=0)
    checked = build_program(find_nvcc(), source, card, Options(), Transcript(None)).checked
    assert {variant for _, variant in checked.modules[0].kernels} == {IN_PLACE, WRITES, READS_AND_WRITES}
    assert len(checked.images) == 1
