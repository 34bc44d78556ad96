"""The tools that need no file of the user's. Their docstrings are what the model reads."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from paceline.config.reward import SandboxConfig
from paceline.errors import PacelineError
from paceline_reward.sandbox import SandboxError
from paceline_reward.sandbox.console import Console

# The calculator runs unconfined, so no step of it may take long.
_MAX_CHARACTERS, _MAX_BITS = 1000, 10_000
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS = {name: getattr(math, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "floor", "ceil", "gcd")}


class Python:
    """One episode's interpreter."""

    def __init__(self, config: SandboxConfig) -> None:
        self.console = Console(config.model_dump())

    def __call__(self, code: str) -> str:
        """Runs Python, and gives what it prints and its last expression's value. Variables are kept between calls.

        Args:
            code: The code to run. It has no files and no network.
        """
        try:
            worked, output = self.console.run(code)
        except (SandboxError, OSError) as error:
            raise PacelineError(f"the python tool cannot confine code, so runs none: {error}") from None
        if not worked:
            raise RuntimeError(output)
        return output.rstrip("\n")


def calculator(expression: str) -> str:
    """Works out arithmetic, with + - * / // % ^, pi, e, abs, sqrt, exp, log, sin, cos, tan, floor, ceil and gcd.

    Args:
        expression: Such as (2 + 3) * sqrt(16).
    """
    if len(expression) > _MAX_CHARACTERS:
        raise ValueError(f"the expression is longer than {_MAX_CHARACTERS:,} characters")
    value = _value(ast.parse(expression.strip().replace("^", "**"), "expression", "eval").body)
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.Name("pi" | "e" as name):
            return getattr(math, name)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            a, b = _value(left), _value(right)
            bits = [each.bit_length() if isinstance(each, int) else 0 for each in (a, b)]
            if (max(bits[0] - 1, 0) * b if isinstance(sign, ast.Pow) else sum(bits)) > _MAX_BITS:
                raise OverflowError("the number is too large")
            return _OPERATORS[type(sign)](a, b)
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS or name == "abs":
            return _FUNCTIONS.get(name, abs)(*map(_value, arguments))
    raise ValueError(f"{ast.unparse(node)} is not arithmetic")
