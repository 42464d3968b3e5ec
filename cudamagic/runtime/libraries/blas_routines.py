"""The arithmetic of cuBLAS. A matrix is stored by columns, so NumPy is given it as its transpose."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cudamagic.model.dtypes import dtype_named
from cudamagic.runtime.libraries.declarations import constants
from cudamagic.runtime.libraries.library_call import LibraryCall
from cudamagic.runtime.libraries.operands import Numbers, Operand

_LETTERS = {"s": "f4", "d": "f8", "c": "c8", "z": "c16", "h": "f2"}
_DATA_TYPES = {0: "f4", 1: "f8", 2: "f2", 3: "i1", 4: "c8", 5: "c16", 10: "i4", 14: "bfloat16"}  # cudaDataType
_COMPUTE_TYPES = {"16F": "f2", "32F": "f4", "64F": "f8", "32I": "i4"}
# Of A and B, of C, and of the arithmetic.
_GEMM_TYPES = {
    *(("f2", "f2", "f2"), ("i1", "i4", "i4"), ("f8", "f8", "f8"), ("c16", "c16", "f8"), ("c8", "c8", "f4")),
    *((each, each, "f4") for each in ("f2", "bfloat16")),
    *((each, "f4", "f4") for each in ("i1", "f2", "bfloat16", "f4")),
}
_NAME = re.compile(r"cublasI?([SDCZHsd]?)(axpy|scal|copy|dot|nrm2|asum|amax|amin|gemv|geam|[gG]emm)")
_PLAIN, _TRANSPOSED, _CONJUGATED = range(3)  # cublasOperation_t
_BY_COLUMNS = (
    "cuBLAS stores a matrix by columns, and a leading dimension is the distance from one column to the next\n"
    "for C = A * B stored by rows, exchange A with B and m with n, and pass the lengths of the rows: n, k and n"
)
_POINTER_MODES = "pass the address of a host variable; or call cublasSetPointerMode with CUBLAS_POINTER_MODE_DEVICE"


@dataclass
class Settings:
    """What a handle holds."""

    stream: int = 0
    pointer_mode: int = 0  # 1 if alpha, beta and single results are in device memory
    math_mode: int = 0


class Routine:
    def __init__(self, call: LibraryCall, settings: Settings) -> None:
        parts = _NAME.match(call.name)
        assert parts
        self._call, self._settings, self._routine = call, settings, parts[2].lower()
        self._dtype = np.dtype(_LETTERS[parts[1].lower() or "s"])

    def run(self) -> None:
        {"axpy": self._axpy, "scal": self._scal, "copy": self._copy, "gemv": self._gemv, "geam": self._geam}.get(
            self._routine, self._gemm if self._routine == "gemm" else self._reduce
        )()

    def _axpy(self) -> None:
        def compute(alpha: Any, x: Numbers, y: Numbers) -> None:
            if alpha:
                self._in_order("y", y)[...] += alpha * self._in_order("x", x)

        self._submit([self._vector("x"), self._vector("y", writes=True)], compute)

    def _scal(self) -> None:
        if self._call["incx"] > 0:
            self._submit([self._vector("x", writes=True)], lambda alpha, x: np.multiply(x, alpha, out=x))

    def _copy(self) -> None:
        operands = [self._vector("x"), replace(self._vector("y", writes=True), reads=False)]
        self._submit(operands, lambda x, y: np.copyto(self._in_order("y", y), self._in_order("x", x)))

    def _reduce(self) -> None:
        call, routine = self._call, self._routine
        length = call["n"] if routine == "dot" or call["incx"] > 0 else 0

        def compute(result: Numbers, x: Numbers, y: Numbers | None = None) -> None:
            wide = self._in_order("x", x).astype(np.float64)
            if y is not None:
                result[...] = wide @ self._in_order("y", y)
            elif routine == "nrm2":
                scale = np.abs(wide).max(initial=0)  # so that no square overflows
                result[...] = scale * np.linalg.norm(wide / scale) if 0 < scale < np.inf else scale
            elif routine == "asum":
                result[...] = np.abs(wide).sum()
            else:
                result[...] = 1 + (np.argmax if routine == "amax" else np.argmin)(np.abs(wide)) if len(x) else 0

        dtype = np.dtype("i4") if routine in ("amax", "amin") else self._dtype
        result = replace(self._scalar("result", dtype), reads=False, writes=True)
        self._submit([result, *(self._vector(each, length) for each in "xy" if each in call.arguments)], compute)

    def _gemv(self) -> None:
        call, operation = self._call, self._operation("trans")
        m, n = self._sizes("m", "n")
        if not (call["incx"] and call["incy"]):
            call.fail("INVALID_VALUE", "incx or incy is 0", "pass 1 for a vector without gaps")

        def compute(alpha: Any, beta: Any, a: Numbers, x: Numbers, y: Numbers) -> None:
            _accumulate(alpha, self._in_order("x", x) @ _applied(operation, a), beta, self._in_order("y", y))

        matrix, lengths = self._matrix("A", m, n), (n, m) if operation == _PLAIN else (m, n)
        if m and n:
            self._submit([matrix, self._vector("x", lengths[0]), self._vector("y", lengths[1], writes=True)], compute)

    def _geam(self) -> None:
        first, second, (m, n) = self._operation("transa"), self._operation("transb"), self._sizes("m", "n")

        def compute(alpha: Any, beta: Any, c: Numbers, *given: Numbers) -> None:
            terms = zip((alpha, beta), (first, second), given, strict=True)
            c[...] = sum(factor * _applied(operation, matrix) for factor, operation, matrix in terms if factor)

        inputs = [self._matrix("A", m, n, first), self._matrix("B", m, n, second)]
        if not self._settings.pointer_mode:  # a matrix whose factor is 0 need not exist
            factors = (self._call.read(self._scalar(each, self._dtype)) for each in ("alpha", "beta"))
            inputs = [
                each if factor else replace(each, shape=(0, 0)) for each, factor in zip(inputs, factors, strict=True)
            ]
        self._submit([replace(self._matrix("C", m, n), reads=False, writes=True), *inputs], compute)

    def _gemm(self) -> None:
        call, first, second = self._call, self._operation("transa"), self._operation("transb")
        m, n, k = self._sizes("m", "n", "k")
        (batch,) = self._sizes("batchCount") if "batchCount" in call.arguments else (1,)
        inputs, output = self._gemm_types() if "Atype" in call.arguments else (self._dtype, self._dtype)
        matrices = [
            replace(self._matrix("A", m, k, first), dtype=inputs),
            replace(self._matrix("B", k, n, second), dtype=inputs),
            replace(self._matrix("C", m, n), dtype=output, writes=True),
        ]

        def compute(alpha: Any, beta: Any, *arrays: Numbers) -> None:
            for a, b, c in zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True):
                left, right = _applied(second, _widened(b)), _applied(first, _widened(a))
                if alpha == 1 and not beta and left.dtype == c.dtype:
                    np.matmul(left, right, out=c)
                else:
                    _accumulate(alpha, left @ right, beta, c)

        if not (m and n and batch):
            return
        if "strideA" in call.arguments:
            matrices = [self._strided(each, batch) for each in matrices]
        elif "batchCount" in call.arguments:
            listed = zip(*(self._listed(each, batch) for each in matrices), strict=True)
            matrices = [each for three in listed for each in three]
        self._submit(matrices, compute)

    def _gemm_types(self) -> tuple[np.dtype[Any], np.dtype[Any]]:
        """Of the inputs and of the output. That of alpha and beta becomes the routine's own."""
        a, b, c = (_DATA_TYPES.get(self._call[f"{each}type"], "") for each in "ABC")
        given = self._call.arguments.get("computeType", 0)
        names = (name for name, value in constants("CUBLAS_COMPUTE_").items() if value == given)
        arithmetic = next((_COMPUTE_TYPES[name.split("_")[2]] for name in names), _DATA_TYPES.get(given, ""))
        arithmetic = {"c8": "f4", "c16": "f8"}.get(arithmetic, arithmetic)
        if a != b or (a, c, arithmetic) not in _GEMM_TYPES:
            help = "A and B need one type; for half inputs, use CUBLAS_COMPUTE_32F, with alpha and beta as floats"
            self._call.fail("NOT_SUPPORTED", "it has no routine for that mix of types", help)
        self._dtype = np.dtype(c if c.startswith("c") else arithmetic)
        return dtype_named(a), dtype_named(c)

    def _strided(self, matrix: Operand, batch: int) -> Operand:
        stride = self._call[f"stride{matrix.name}"]
        if stride < 0:
            self._call.fail("NOT_SUPPORTED", f"stride{matrix.name} is negative")
        layout = f"{batch} times {matrix.layout} and stride{matrix.name} = {stride}"
        return replace(matrix, shape=(batch, *matrix.shape), strides=(stride, *matrix.strides), layout=layout)

    def _listed(self, matrix: Operand, batch: int) -> list[Operand]:
        table = Operand(matrix.name, matrix.pointer, np.dtype("u8"), (batch,), (1,), layout=f"{batch} pointers")
        pointers = enumerate(self._call.read(table).tolist())
        return [replace(matrix, name=f"{matrix.name}[{index}]", pointer=pointer) for index, pointer in pointers]

    def _submit(self, operands: Sequence[Operand], compute: Callable[..., object]) -> None:
        """`compute` is given alpha and beta, if the routine has them, and then the operands."""
        call, stream = self._call, self._settings.stream
        factors = [self._scalar(each, self._dtype) for each in ("alpha", "beta") if each in call.arguments]
        values = [] if self._settings.pointer_mode else [call.read(each) for each in factors]
        outputs = [each for each in operands if each.writes] if self._routine in ("gemm", "gemv") else []
        for output in outputs:
            output.reads = not values or bool(values[1])  # beta multiplies it
        inputs = [each for each in operands if not each.writes]
        if values and not values[0] and self._routine != "geam":  # alpha multiplies all of them
            for each in inputs:
                each.may_be_unset = True
            inputs = []
        elif factors and not values:
            for each in operands:
                each.may_be_unset = True
        call.run(stream, [*factors[len(values) :], *operands], lambda *arrays: compute(*values, *arrays))
        call.check_apart(outputs, inputs)

    def _scalar(self, name: str, dtype: np.dtype[Any]) -> Operand:
        if not self._call[name]:
            self._call.fail("INVALID_VALUE", f"its {name} is a null pointer", "pass the address of a variable")
        on_host = not self._settings.pointer_mode
        return Operand(name, self._call[name], dtype, (), (), on_host=on_host, advice=_POINTER_MODES * on_host)

    def _vector(self, name: str, length: int | None = None, *, writes: bool = False) -> Operand:
        length, step = max(self._call["n"] if length is None else length, 0), self._call[f"inc{name}"]
        layout = f"a vector of {length:,} with inc{name} = {step}"
        return Operand(name, self._call[name], self._dtype, (length,), (abs(step),), writes=writes, layout=layout)

    def _in_order(self, name: str, vector: Numbers) -> Numbers:
        """With a negative increment, the first element is the last in memory."""
        return vector[::-1] if self._call[f"inc{name}"] < 0 else vector

    def _matrix(self, name: str, rows: int, columns: int, operation: int = _PLAIN) -> Operand:
        """It has those sizes once the `operation` has been applied."""
        rows, columns = (rows, columns) if operation == _PLAIN else (columns, rows)
        leading = self._call[parameter := f"ld{name.lower()}"]
        layout = f"a matrix of {rows:,} rows and {columns:,} columns with {parameter} = {leading}"
        if leading < max(rows, 1):
            reason = f"it takes {name} as {layout}, but {parameter} must be at least the number of rows"
            self._call.fail("INVALID_VALUE", reason, _BY_COLUMNS)
        shape, strides = (columns, rows), (leading, 1)
        return Operand(name, self._call[name], self._dtype, shape, strides, layout=layout, advice=_BY_COLUMNS)

    def _sizes(self, *names: str) -> list[int]:
        for name in names:
            if self._call[name] < 0:
                self._call.fail("INVALID_VALUE", f"its {name} is {self._call[name]}, and cannot be negative")
        return [self._call[name] for name in names]

    def _operation(self, name: str) -> int:
        if (operation := int(self._call[name])) not in (_PLAIN, _TRANSPOSED, _CONJUGATED):
            self._call.fail("INVALID_VALUE", f"its {name} is {operation}", "pass CUBLAS_OP_N or CUBLAS_OP_T")
        return operation


def _applied(operation: int, matrix: Numbers) -> Numbers:
    return matrix if operation == _PLAIN else (matrix.conj() if operation == _CONJUGATED else matrix).mT


def _widened(numbers: Numbers) -> Numbers:
    """In a type that NumPy multiplies quickly. Doubles hold the sums of 8-bit products exactly."""
    return numbers.astype(np.float64 if numbers.dtype.kind == "i" else np.result_type(numbers, np.float32), copy=False)


def _accumulate(alpha: Any, product: Numbers, beta: Any, output: Numbers) -> None:
    """What a factor of 0 multiplies is left out, so it may hold NaN."""
    if not alpha:
        product[...] = 0
    elif alpha != 1:
        product *= alpha
    if beta:
        product += _widened(output) if beta == 1 else beta * _widened(output)
    output[...] = product
