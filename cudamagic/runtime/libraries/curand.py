"""cuRAND's host API. The distributions are cuRAND's, but the numbers are not. https://docs.nvidia.com/cuda/curand/"""

import statistics
from dataclasses import dataclass, replace

import numpy as np

from cudamagic.runtime.libraries import sobol
from cudamagic.runtime.libraries.declarations import constants, functions
from cudamagic.runtime.libraries.library_call import Library, LibraryCall
from cudamagic.runtime.libraries.operands import Numbers, Operand

_TYPES = {value: name for name, value in constants("CURAND_RNG_").items()}
_OUTPUTS = {"float*": "f4", "double*": "f8", "unsigned int*": "u4", "unsigned long long*": "u8"}
_MOST_DIMENSIONS, _MOST_POISSON_MEAN = 20_000, 400_000
_IN_HOST_MEMORY = "a generator from curandCreateGeneratorHost fills host memory; use curandCreateGenerator"


@dataclass
class _Generator:
    type: int
    on_host: bool
    stream: int = 0
    seed: int = 0
    offset: int = 0
    dimensions: int = 1
    drawn: int = 0  # in each dimension, since it was last set

    @property
    def is_quasi(self) -> bool:
        return "QUASI" in _TYPES[self.type]

    def bits(self, count: int) -> Numbers:
        """The next 64-bit numbers. A quasi-random generator gives all of one dimension before the next."""
        first = self.offset + self.drawn
        if not self.is_quasi:
            return np.random.PCG64([self.seed, self.type]).advance(first).random_raw(count)
        found = sobol.points(first, count // self.dimensions, self.dimensions)
        if "SCRAMBLED" in _TYPES[self.type]:
            found ^= np.random.PCG64(0).random_raw(self.dimensions)[:, None]
        return found.ravel()


class Curand(Library[_Generator]):
    statuses, bad_pointer = "CURAND_STATUS_", "LAUNCH_FAILURE"
    bad_handle = "NOT_INITIALIZED", "curandCreateGenerator"

    def answer(self, call: LibraryCall) -> None:
        if "type" in call.arguments:
            if call["type"] not in _TYPES:
                call.fail("TYPE_ERROR", f"{call['type']} is no type of generator", "pass CURAND_RNG_PSEUDO_DEFAULT")
            self._create(call, _Generator(call["type"], on_host=call.name.endswith("Host")))
        elif call.name == "curandDestroyGenerator":
            self._destroy(call)
        elif "output" in call.arguments:
            _generate(call, self._state(call))
        else:
            _set(call, self._state(call))


def _set(call: LibraryCall, generator: _Generator) -> None:
    kind = "QUASI" if generator.is_quasi else "PSEUDO"
    for name, value in list(call.arguments.items())[1:]:
        if name == ("seed" if generator.is_quasi else "dimensions"):
            call.fail("TYPE_ERROR", f"a {kind.lower()}-random generator has no {name}", "leave the call out")
        if name == "dimensions" and not 1 <= value <= _MOST_DIMENSIONS:
            call.fail("OUT_OF_RANGE", f"it is given {value:,} dimensions", f"pass 1 to {_MOST_DIMENSIONS:,}")
        if name != "order":
            setattr(generator, name, value)
        elif value not in constants(f"CURAND_ORDERING_{kind}").values():
            call.fail(
                "OUT_OF_RANGE", "the generator does not have that ordering", f"pass CURAND_ORDERING_{kind}_DEFAULT"
            )
        if name in ("offset", "dimensions", "order", "seed"):
            generator.drawn = 0


def _generate(call: LibraryCall, generator: _Generator) -> None:
    count, dtype = call["n"], np.dtype(_OUTPUTS[functions()[call.name].parameters["output"]])
    if call.name in ("curandGenerate", "curandGenerateLongLong") and _TYPES[generator.type].endswith("64") != (
        dtype == "u8"
    ):
        call.fail(
            "TYPE_ERROR", "the generator's numbers have another width", "only the SOBOL64 generators give 64 bits"
        )
    if count % generator.dimensions:
        reason = f"it is asked for {count:,} numbers, which is no multiple of the {generator.dimensions} dimensions"
        call.fail("LENGTH_NOT_MULTIPLE", reason)
    if "Normal" in call.name and count % 2 and not generator.is_quasi:
        call.fail(
            "LENGTH_NOT_MULTIPLE",
            f"it is asked for {count:,} numbers, and makes them in pairs",
            "ask for an even number",
        )
    if "Poisson" in call.name and not 0 < call["mean"] <= _MOST_POISSON_MEAN:
        call.fail(
            "OUT_OF_RANGE", f"its lambda is {call['mean']}", f"it must be above 0, and at most {_MOST_POISSON_MEAN:,}"
        )
    state = replace(generator)
    output = Operand(
        "output", call["output"], dtype, (count,), (1,), reads=False, writes=True, layout=f"{count:,} numbers"
    )
    if generator.on_host:
        output = replace(output, on_host=True, advice=_IN_HOST_MEMORY)
    call.run(generator.stream, [output], lambda numbers: _fill(call, state, numbers))
    generator.drawn += count // generator.dimensions


def _fill(call: LibraryCall, generator: _Generator, numbers: Numbers) -> None:
    bits = generator.bits(len(numbers))
    if "Poisson" in call.name:
        numbers[...] = np.random.default_rng(bits[:4]).poisson(call["mean"], len(numbers))
        return
    if numbers.dtype.kind == "u":
        numbers[...] = bits >> 64 - 8 * numbers.itemsize
        return
    kept = 32 if numbers.itemsize == 4 else 52
    uniform = ((bits >> 64 - kept) + 0.5) / 2**kept  # never 0; as a float it may round to 1
    if "Uniform" in call.name:
        numbers[...] = uniform
        return
    if generator.is_quasi:
        normal = np.fromiter(map(statistics.NormalDist().inv_cdf, uniform.tolist()), float)
    else:  # the Box-Muller transform
        normal = (np.sqrt(-2 * np.log(uniform[::2])) * np.exp(2j * np.pi * uniform[1::2])).view(float)
    normal = call["mean"] + call["stddev"] * normal
    numbers[...] = np.exp(normal) if "LogNormal" in call.name else normal
