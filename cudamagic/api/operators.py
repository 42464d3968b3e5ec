"""An extension's `TORCH_LIBRARY` blocks, whose operators become those of `torch.ops`."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cudamagic.cell import Cell

_BLOCKS = ("TORCH_LIBRARY", "TORCH_LIBRARY_FRAGMENT", "TORCH_LIBRARY_IMPL")
_EVERY_DEVICE = "CompositeExplicitAutograd"
_registered: dict[str, Any] = {}  # a `torch.library.Library` for each operator, so that an edit can replace it


def as_functions(parts: Cell, text: str, extension: str) -> tuple[str, str]:
    """The cell's `text` with each block as a function, and the statements that call them all."""
    statements = []
    blocks = [item for item in parts.definitions if item.kind == "function" and item.qualified_name in _BLOCKS]
    for number, block in reversed(list(enumerate(blocks))):
        _, space, *key, variable = (token.text for token in block.tokens[: block.body] if token.kind == "name")
        start, end = block.extent[0], block.tokens[block.body].extent[0]
        head = f"void __cudamagic_library{number}(torch::Library {variable})" + "\n" * text.count("\n", start, end)
        text = text[:start] + head + text[end:]
        space = extension if space == "TORCH_EXTENSION_NAME" else space
        statements.append(f'__cudamagic_library{number}({{"{space}", "{"".join(key) or _EVERY_DEVICE}"}});')
    return text, " ".join(reversed(statements))


def register(schemas: Iterable[str], functions: Mapping[str, Callable[..., Any]]) -> None:
    """`functions` are named as library.cuh says. With no GPU, the implementation for CUDA serves CPU tensors."""
    import torch

    for text in schemas:
        space, _, unqualified = text.partition("::")
        name, schema = text.partition("(")[0].strip(), torch._C.parse_schema(unqualified)
        if name in _registered:
            _registered.pop(name)._destroy()
        library = _registered[name] = torch.library.Library(space, "FRAGMENT")
        library.define(unqualified)
        by_key = {each.rpartition(" ")[2]: f for each, f in functions.items() if re.split(r"[ (]", each)[0] == name}
        if "CUDA" in by_key and not torch.cuda.is_available():
            by_key["CPU"] = by_key["CUDA"]
        for key in by_key.keys() & {"CUDA", "CPU", _EVERY_DEVICE}:
            library.impl(name, _with_defaults(by_key[key], schema.arguments), key)


def _with_defaults(function: Callable[..., Any], parameters: list[Any]) -> Callable[..., Any]:
    """PyTorch leaves out the arguments that have their defaults, and C++ needs them all."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        rest = (keywords.get(each.name, each.default_value) for each in parameters[len(arguments) :])
        return function(*arguments, *rest)

    return call
