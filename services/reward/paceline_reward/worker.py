"""A worker process: answers each line of JSON on its socket by calling a function of one module."""

import ctypes
import importlib
import json
import os
import signal
import socket
import sys
import traceback

from paceline.errors import summary

_PR_SET_PDEATHSIG = 1


def main(module_name: str, descriptor: int) -> None:
    if sys.platform == "linux":
        # An idle worker sees its socket close when the service dies; this reaches a busy one too.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    module = importlib.import_module(module_name)
    link = socket.socket(fileno=descriptor)
    link.set_inheritable(False)
    jobs = link.makefile("rb")
    # A fork that kept the link open would hide this process's death from the service.
    for end in (jobs, link):
        os.register_at_fork(after_in_child=end.close)
    for line in jobs:
        function, arguments = json.loads(line)
        try:
            reply = json.dumps({"value": getattr(module, function)(*arguments)})
        except Exception as error:
            traceback.print_exc()
            reply = json.dumps({"error": summary(error)})
        link.sendall(reply.encode() + b"\n")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
