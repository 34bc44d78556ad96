"""What a confined process does: run a program or a console, serve a solution's functions, or test them from outside."""

import atexit
import builtins
import contextlib
import gc
import io
import marshal
import os
import socket
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any, NoReturn

from paceline_reward.sandbox import plain

# A child starts with its input, its output, nothing for errors, and this: the file that holds its job.
JOB = 3
# The tester's verdicts. Anything else that it says is why there is none.
PASSED, FAILED = b"passed", b"failed"
# Its exit status after a reply that made no sense.
GARBLED = 71
# The most that a console takes, or says, in one message.
MESSAGE_BYTES = 1 << 16
# Imported before forking, as most solutions want some of them.
STATELESS_MODULES = set("bisect collections copy functools heapq itertools math operator re string typing".split())  # noqa: SIM905


def play() -> NoReturn:
    role, *sources = _read_job(JOB)
    if role == "program":
        _program(*sources)
    # The link to the other side comes as standard input and output, and is moved out of the way of print().
    link = os.dup(0)
    os.dup2(2, 0)
    os.dup2(2, 1)
    if role == "console":
        _console(link)
    if role == "solution":
        _solution(_Link(link), sources)
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, link)
    while True:
        _, (to_solution, job), _, _ = socket.recv_fds(control, 1, 2)
        verdict = _test(_Link(to_solution), *_read_job(job))
        os.close(to_solution)
        control.send(verdict)


def _read_job(descriptor: int) -> Any:
    job = marshal.loads(os.read(descriptor, os.fstat(descriptor).st_size))
    os.close(descriptor)
    return job


def _module(name: str) -> dict[str, Any]:
    sys.modules[name] = ModuleType(name)
    return vars(sys.modules[name])


class _Link:
    """Calls and replies take turns, each a line of plain data."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def send(self, *message: object) -> None:
        data = plain.dumps(message)
        while data:
            data = data[os.write(self._descriptor, data) :]

    def receive(self) -> Any:
        chunks = [os.read(self._descriptor, 1 << 16)]
        while chunks[-1] and not chunks[-1].endswith(b"\n"):
            chunks.append(os.read(self._descriptor, 1 << 16))
        return plain.loads(b"".join(chunks))


def _program(source: str) -> NoReturn:
    namespace = _module("__main__")
    try:
        exec(source, namespace)
    except SystemExit as ending:
        if ending.code:
            raise
    # The interpreter's own exit costs more than all the rest. These are the parts of it that a program can observe.
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__):
        with contextlib.suppress(ValueError):  # It may have been closed.
            stream.flush()  # type: ignore[union-attr]
    namespace.clear()
    gc.collect()
    os._exit(0)


def _console(link: int) -> NoReturn:
    """Runs each message in one namespace, and replies with whether it worked and what it printed."""
    import _ast as ast  # `ast` itself takes longer to import than most calls take to run

    namespace = _module("__main__")
    while source := os.read(link, MESSAGE_BYTES):
        sys.stdout = sys.stderr = printed = io.StringIO()
        verdict, value = PASSED, None
        try:
            tree: Any = compile(source, "<code>", "exec", ast.PyCF_ONLY_AST)
            # As in a notebook, a last expression shows its value.
            last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, "<code>", "exec"), namespace)
            if isinstance(last, ast.Expr):
                value = eval(compile(ast.Expression(last.value), "<code>", "eval"), namespace)
            shown = "" if value is None else repr(value)
        except BaseException as error:
            verdict, shown = FAILED, f"{type(error).__name__}: {error}"
        output = (printed.getvalue() + shown).encode(errors="replace")
        half = (MESSAGE_BYTES - len(verdict)) // 2
        os.write(link, verdict + output[:half] + output[half:][-half:])
    os._exit(0)


def _solution(link: _Link, sources: list[str]) -> NoReturn:
    namespace = _module("solution")
    for source in sources:
        exec(source, namespace)
    while True:
        name, args, kwargs = link.receive()
        # With no built-ins in reach, an empty solution cannot pass for `sum`.
        function = eval(name, {"__builtins__": {}}, namespace)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            link.send("raised", kind.__name__, str(error))
        else:
            link.send("returned", result, args if result is None else ())


def _test(link: _Link, setup: CodeType, body: CodeType, remote: dict[str, str]) -> bytes:
    fault = "the tests never call the solution"

    def proxy(name: str) -> Callable[..., object]:
        def call(*args: object, **kwargs: object) -> object:
            nonlocal fault
            fault = "the tests pass the solution an argument that is not plain data"
            link.send(name, args, kwargs)
            fault = ""
            return _outcome(link, args)

        return call

    namespace = _module("tests")
    try:
        exec(setup, namespace)
        namespace |= {alias: proxy(name) for alias, name in remote.items()}
        exec(body, namespace)
    except BaseException as error:
        return f"{fault} ({error!r:.300})".encode() if fault else FAILED
    return fault.encode() or PASSED


def _outcome(link: _Link, args: tuple[object, ...]) -> object:
    try:
        ending, result, extra = link.receive()
        if ending == "returned":
            # A function that returns nothing works in place. Any other must not alter what it is compared with.
            for mine, theirs in zip(args, extra if result is None else (), strict=False):
                if isinstance(mine, list):
                    mine[:] = theirs
                elif isinstance(mine, (dict, set)):
                    mine.clear()
                    mine.update(theirs)
            return result
        kind = getattr(builtins, result)
        # Raised in the tests, StopIteration would quietly end a loop over the cases.
        if not issubclass(kind, Exception) or issubclass(kind, StopIteration):
            os._exit(GARBLED)
        error = kind.__new__(kind, str(extra))
    except BaseException:
        # The tests must get no chance to catch a garbled reply.
        os._exit(GARBLED)
    raise error
