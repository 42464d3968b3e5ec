"""The values that each call accepts for its flags. Most change nothing here, but a GPU refuses any others."""

from collections.abc import Container

from cudamagic.runtime.calls import Call, CallFailedError, Status

_DEVICE_FLAGS = [flags for flags in range(256) if flags & 7 in (0, 1, 2, 4)]  # at most one way of scheduling

# Which of the call's words they are, and the values.
_ACCEPTED: dict[str, tuple[int, Container[int]]] = {
    "cudaDeviceSetCacheConfig": (0, range(4)),
    "cudaEventCreateWithFlags": (1, (0, 1, 2, 3, 6, 7)),  # an event between processes cannot be timed
    "cudaEventRecordWithFlags": (2, range(2)),
    "cudaFuncSetAttribute": (1, range(8, 16)),
    "cudaFuncSetCacheConfig": (1, range(4)),
    "cudaHostAlloc": (2, range(8)),
    "cudaHostGetDevicePointer": (2, range(1)),
    "cudaHostRegister": (2, range(16)),
    "cudaMallocManaged": (2, (1, 2)),
    "cudaMemAdvise": (2, range(1, 7)),
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags": (4, range(2)),
    "cudaSetDeviceFlags": (0, _DEVICE_FLAGS),
    "cudaStreamAddCallback": (3, range(1)),
    "cudaStreamAttachMemAsync": (3, (1, 2, 4)),
    "cudaStreamBeginCapture": (1, range(3)),
    "cudaStreamCreateWithFlags": (1, range(2)),
    "cudaStreamCreateWithPriority": (1, range(2)),
    "cudaStreamWaitEvent": (2, range(2)),
}


def check_flags(call: Call) -> None:
    if call.name in _ACCEPTED:
        position, accepted = _ACCEPTED[call.name]
        if (value := call.word(position) & 0xFFFF_FFFF) not in accepted:
            raise CallFailedError(Status.INVALID_VALUE, f"it does not accept {value} as its argument {position + 1}")
