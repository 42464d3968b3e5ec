"""`--executor`: a configuration, packed so that another process or machine can compile and try it."""

import io
import os
import pickle
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np

from cudamagic.arguments import argument_rules, expressions, packing
from cudamagic.arguments.cell_arrays import Memory
from cudamagic.arguments.views import is_array
from cudamagic.diagnostics import CudaMagicError, errors
from cudamagic.frontends.numba import statement
from cudamagic.measure import earlier_contents, trial
from cudamagic.measure.expect import Reference
from cudamagic.measure.host_arrays import on_host
from cudamagic.measure.variants import Subject, Values
from cudamagic.model.job import HostRegion
from cudamagic.model.measurements import Trial
from cudamagic.pipeline import flag_rules
from cudamagic.runtime.process import devices


def executor_of(given: object, namespace: Mapping[str, Any]) -> Executor:
    value = expressions.evaluate("executor", given, namespace)
    value = value.get_executor(pure=False) if hasattr(value, "get_executor") else value  # Dask's Client
    if not isinstance(value, Executor):
        problem = f"gives {argument_rules.describe(value)}, where a concurrent.futures.Executor is needed"
        raise CudaMagicError(expressions.bad_expression("executor", given, problem))
    return value


class Packer:
    """The launch flags are evaluated here, so only data travels: not the notebook's functions or modules."""

    def __init__(self, subject: Subject, references: list[Reference]) -> None:
        """`references` are those of any one configuration."""
        self._subject, self._references = subject, references
        self._copies: dict[int, tuple[object, object]] = {}
        words = {*subject.words, *(reference.array_name for reference in references)}
        namespace = subject.namespace
        self._variables = {name: namespace[name] for name in words if name in namespace and _is_data(namespace[name])}
        self._met = Memory()  # the arrays of the configuration that is being packed

    @property
    def nbytes(self) -> int:
        """Roughly, of each packed configuration."""
        arrays = [*self._portable(self._variables).values(), *(each.values for each in self._references)]
        return sum(getattr(each, "nbytes", 0) for each in arrays)

    def pack(self, values: Values, references: list[Reference]) -> bytes:
        options, namespace = self._subject.options, {**self._subject.namespace, **values}
        source, self._met = self._subject.source, Memory()
        if self._subject.jitted and source.text.strip():  # its launch is Python too, and travels as flags
            stated = statement.read(source, self._subject.jitted.name, options)
            arguments, _ = statement.evaluate(stated.arguments, namespace)
            source, options = replace(source, text=""), replace(stated.options, args=arguments)
        flags = {
            flag: expressions.evaluate(flag, getattr(options, flag), namespace) for flag in flag_rules.LAUNCH_FLAGS
        }
        kernels = {}
        if jitted := self._subject.jitted:
            name = jitted.name.rpartition(".")[2]
            options, kernels = replace(options, kernel=name), {name: jitted.function}
        folders = [os.path.abspath(folder) for folder in (*options.include_dirs, ".")]
        options = replace(options, **self._portable(flags), include_dirs=folders, expect={}, tune={}, sweep={}, vs=None)
        variables = self._portable(self._variables) | kernels
        subject = replace(
            self._subject, source=source, namespace=variables, options=replace(options, executor=None), jitted=None
        )
        packed = io.BytesIO()
        references = [_with_leftover(each, self._subject.namespace.get(each.array_name)) for each in references]
        _Pickler(packed, self._met).dump((subject, values, references))
        return packed.getvalue()

    def _portable(self, value: Any) -> Any:
        """Arrays become NumPy's, and one that is met twice stays one."""
        if is_array(value):
            if id(value) not in self._copies:
                self._copies[id(value)] = value, on_host("an array", value)
            return self._met.values[self._met.add("an array", self._copies[id(value)][1])]
        if (fields := packing.fields_by_name(value)) is not None:
            return {name: self._portable(field) for name, field in fields.items()}
        return type(value)(map(self._portable, value)) if type(value) in (tuple, list) else value


def _with_leftover(reference: Reference, array: object) -> Reference:
    if not is_array(array):
        return reference
    return reference._replace(
        leftover=earlier_contents.recall(array, on_host(reference.name, array), frozenset([reference.digest]))
    )


class _Pickler(pickle.Pickler):
    """Arrays that overlap arrive as views of one buffer, and not as a copy each."""

    def __init__(self, file: io.BytesIO, memory: Memory) -> None:
        super().__init__(file)
        self._views = {}
        for group, region in memory.overlapping():
            assert isinstance(region, HostRegion)
            for index in group:
                array, offset = memory.arrays[index], memory.views[index].pointer - memory.views[group[0]].pointer
                self._views[id(memory.values[index])] = np.ndarray, (array.shape, array.dtype, region.data, offset)

    def reducer_override(self, value: object) -> Any:
        return self._views.get(id(value), NotImplemented)


def _is_data(value: object) -> bool:
    is_plain = isinstance(value, Number | np.generic | tuple | list | None)
    return is_plain or is_array(value) or packing.fields_by_name(value) is not None


def try_packed(packed: bytes) -> Trial:
    """Runs on the executor, with the device that `--device` means there."""
    subject, values, references = pickle.loads(packed)
    try:
        device, _ = devices.resolve(subject.options.device)
        return trial.attempt(trial.prepare(subject, values, device), references)
    except CudaMagicError as error:
        return Trial(values, error=errors(error.diagnostics)[0])
