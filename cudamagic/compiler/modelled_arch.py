"""Shows the user's code a modelled device's own `__CUDA_ARCH__`, when it is compiled for another architecture."""

from collections.abc import Sequence
from pathlib import Path

from cudamagic.compiler.includes import included_names
from cudamagic.compiler.precompiled import HEAVY_HEADERS
from cudamagic.compiler.targets import Target

_OLD_CARDS = Path(__file__).with_name("headers") / "cudamagic_old_cards.h"
_LIBRARIES = (*HEAVY_HEADERS, "cuda_fp", "cuda_bf16", "mma.h")


def own_architecture(target: Target, texts: Sequence[str]) -> str:
    """The directives to put before the user's `texts`; empty if the compiler's own value will do.

    NVIDIA's libraries do not support the old architectures, so they are included first, with the compiler's value.
    """
    if not target.stands_in_for or not any("__CUDA_ARCH__" in text for text in texts):
        return ""
    libraries = [name for name in included_names(texts) if name.startswith(_LIBRARIES)]
    return (
        '#line 1 "<options>"\n#ifdef __CUDACC__\n'
        + "".join(f"#if __has_include(<{name}>)\n#include <{name}>\n#endif\n" for name in libraries)
        + f"#ifdef __CUDA_ARCH__\n#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ {target.stands_in_for}0\n"
        + f'#include "{_OLD_CARDS}"\n#endif\n#endif\n'
    )
