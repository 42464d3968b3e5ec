"""An array is a plain pointer and a tuple a dim3, so `len(x)`, `x.size`, `x.shape[0]` and `t[-1]` are replaced."""

import re
from collections.abc import Collection

from cudamagic.cell.tokens import Tokens, text_at
from cudamagic.frontends.statements.layout import Edits
from cudamagic.frontends.statements.script import Script
from cudamagic.frontends.statements.variables import Binding, identifier

_ATTRIBUTE = re.compile(
    r"\. (?:(?:shape \[|size \() (?P<axis>(?:- )?\d+) [\])]"
    r"|(?P<all>size|numel) \( \)|(?P<name>size|nbytes|ndim|itemsize|shape(?! \[))\b)"
)
_ITEM = re.compile(r"\[ (?P<axis>(?:- )?\d+) \]")


def replace_size(script: Script, index: int, binding: Binding, bindings: Collection[Binding], edits: Edits) -> None:
    """`index` is that of a use of the variable in the statements. One that may be swapped or assigned is followed."""
    asked = _asked(script.statements.tokens, index, _ATTRIBUTE if binding.kind == "array" else _ITEM)
    if asked is None or (own := _answer(binding, asked[1])) is None:
        return
    part, question = asked
    name, unknown = identifier(binding.name), f"__cudamagic::unknown_size({index})"
    alike = [each for each in bindings if each.type == binding.type]
    if binding.name not in script.changing or binding.kind == "struct" or question == "itemsize":
        answer = own
    elif binding.kind == "array":
        answers = ((each.value, _answer(each, question)) for each in alike)
        answer = "".join(f"{name} == {start} ? {size} : " for start, size in answers if size) + unknown
    elif any(len(each.sizes) != len(binding.sizes) for each in alike) and not str(question).isdigit():
        answer = unknown
    else:
        answer = f"{name}[{question % len(binding.sizes)}]" if isinstance(question, int) else own
    edits.replace(part, f"({answer})")


def _asked(tokens: Tokens, index: int, pattern: re.Pattern[str]) -> tuple[range, str | int] | None:
    """The tokens that ask for a size, and which one: an attribute's name, "len", or the number of an axis."""
    following = " ".join(token.text for token in tokens[index + 1 : index + 7])
    if (text_at(tokens, index - 2), text_at(tokens, index - 1), following[:1]) == ("len", "(", ")"):
        return range(index - 2, index + 2), "len"
    if not (match := pattern.match(following)):
        return None
    question = int(match["axis"].replace(" ", "")) if match["axis"] else match["name"] or "size"
    return range(index, index + 1 + len(match[0].split())), question


def _answer(binding: Binding, question: str | int) -> str | None:
    """None if the variable has no such size, which the compiler then reports."""
    sizes = dict(binding.sizes)
    axes = [value for key, value in sizes.items() if key.endswith("]")]
    if isinstance(question, int):
        return axes[question] if -len(axes) <= question < len(axes) else None
    if question == "len":
        return None if not axes else axes[0] if binding.kind == "array" else str(len(axes))
    if question == "shape":
        return f"dim3({', '.join(axes)})" if 1 <= len(axes) <= 3 else None
    return sizes[question]
