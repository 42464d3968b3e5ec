"""The edits to host code that uses PyTorch."""

from collections.abc import Iterable, Iterator

from cudamagic.cell.items import declared_parameters
from cudamagic.cell.tokens import closer, comma_separated, text_at
from cudamagic.frontends.statements.layout import Edits
from cudamagic.frontends.statements.script import Script


def arrays_as_tensors(script: Script, arrays: Iterable[int], edits: Edits) -> None:
    """An array of the notebook is a pointer, unless it has a method called or is passed for a `Tensor` parameter.

    `arrays` are the indices of their uses in the statements.
    """
    tokens, passed = script.statements.tokens, set(_tensor_arguments(script))
    for index in arrays:
        has_method = text_at(tokens, index + 1) == "." and index + 1 not in edits.instead
        if has_method or range(index, index + 1) in passed:
            edits.surround(range(index, index + 1), "__cudamagic::pytorch::variable(", ")")


def _tensor_arguments(script: Script) -> Iterator[range]:
    """The statements' arguments to the tensor parameters of the user's functions, and all those to PyTorch's."""
    tokens = script.statements.tokens
    functions = [item for item in script.scope.definitions if item.is_host_function and "Tensor" in item.words]
    for index in (at for at, token in enumerate(tokens) if token.text == "("):
        arguments = comma_separated(tokens, index + 1, closer(tokens, index))
        if text_at(tokens, index - 2) == "." or text_at(tokens, index - 3) in ("torch", "at"):
            yield from arguments
        for function in (item for item in functions if text_at(tokens, index - 1) in item.names):
            pairs = zip(arguments, declared_parameters(function), strict=False)
            yield from (argument for argument, each in pairs if any(token.text == "Tensor" for token in each.tokens))
