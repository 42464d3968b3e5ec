"""A process that has imported all that a program's process needs, and forks one for each run.

So a program starts in milliseconds. The server never touches CUDA, which a fork would not survive. Each run gets a
keeper, which leads the process group, reports how the program ended, and kills the group if the notebook hangs up.
"""

import gc
import os
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection
from typing import NoReturn

from cudamagic.backends.cpu.machine import warm_up
from cudamagic.frontends.program.host import main
from cudamagic.frontends.program.messages import Exited


def serve(notebook: socket.socket) -> None:
    warm_up()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(notebook, 1, 5)[1]:
        if os.fork() == 0:
            notebook.close()
            _keep(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _keep(lifeline: int, messages: int, stdin: int, stdout: int, stderr: int) -> NoReturn:
    os.setsid()
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    program = os.fork()
    if program == 0:
        os.close(lifeline)
        for standard, descriptor in enumerate((stdin, stdout, stderr)):
            os.dup2(descriptor, standard)
        main.run(Connection(messages))
    os.close(messages)
    os.close(stdout)
    os.close(stderr)
    threading.Thread(target=_end_group_on_hang_up, args=(lifeline,)).start()
    Connection(os.dup(lifeline)).send(Exited(os.waitstatus_to_exitcode(os.waitpid(program, 0)[1])))
    _end_group()


def _end_group_on_hang_up(lifeline: int) -> None:
    try:
        os.read(lifeline, 1)
    finally:
        _end_group()


def _end_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    raise SystemExit


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
