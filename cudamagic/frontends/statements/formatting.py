"""Answers the statements' `snprintf` and `sprintf`, on which their strings and streams are built."""

from cudamagic.backends.cpu.printing import read_format
from cudamagic.diagnostics import refuse
from cudamagic.frontends.statements.decoder import statements_failed
from cudamagic.runtime.calls import Call, handles

_QUOTED_BYTES = 60


class Formatting:
    @handles("cudamagicFormat")
    def format(self, call: Call, result: int, buffer: int, room: int, text: int, arguments: int) -> None:
        """As `snprintf`, with `arguments` laid out as for `printf`. See include/format.cuh."""

        def read(pointer: int, most: int) -> bytes:
            return call.read(pointer, min(most, call.room_at(pointer)))

        whole = read_format(text, read).fill(arguments, read).encode(errors="surrogateescape")
        if room:
            kept, size = whole[: room - 1] + b"\0", call.room_at(buffer)
            if len(kept) > size:
                quoted = whole[:_QUOTED_BYTES].decode(errors="replace")
                problem = f"formatting {quoted!r} writes {len(kept):,} bytes to a buffer that has room for {size:,}"
                refuse(statements_failed(problem, None, "make the buffer larger, or give snprintf its real size"))
            call.write(buffer, kept)
        call.store(result, "i", len(whole))
