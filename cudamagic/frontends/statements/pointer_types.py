"""Checks a copy by the types of its two pointers, which are all that is known of the statements' own variables."""

from cudamagic.diagnostics import refuse
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.model.copy_types import End, check_pointer_types, number_type
from cudamagic.model.ctype import FixedArray, Kind

_COPIES = frozenset(f"cudaMemcpy{end}{mode}" for end in ("", "ToSymbol", "FromSymbol") for mode in ("", "Async"))
_KINDS: dict[int, Kind] = {ord("i"): "int", ord("u"): "uint", ord("f"): "float"}  # see `element` in runtime.cuh
_TYPE_WORDS = (6, 7)


def check_copy_types(call: StatementCall) -> None:
    if call.name not in _COPIES or call.word(_TYPE_WORDS[0]) == call.word(_TYPE_WORDS[1]):
        return
    ends, nbytes = [], call.word(2)
    for position, word in enumerate(_TYPE_WORDS):
        size, kind = divmod(call.word(word), 256)
        if kind not in _KINDS:
            return
        type_ = FixedArray("", number_type(_KINDS[kind], size), nbytes // size)
        ends.append(End(call.text.argument(position).text, type_, 0))
    refuse(check_pointer_types(call.name, call.site.span, ends[0], ends[1], nbytes, is_cast=call.site.is_cast))
