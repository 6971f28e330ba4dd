"""The Python expressions in Zoo files, such as `dict(net_arch=[64, 64])`, read and never run."""

import ast
import operator
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cavvy import InputError

MAX_LENGTH = 10_000
MAX_DEPTH = 30
MAX_VALUES = 10_000
_LARGEST_INTEGER = 2**63
_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"int": int, "float": float}


@dataclass(frozen=True)
class Name:
    """A class or function that a file names, such as `nn.ReLU`. Nothing is imported for it."""

    text: str

    @property
    def last(self) -> str:
        """The name without its module."""
        return self.text.rpartition(".")[2]

    def __repr__(self) -> str:
        return self.text


def evaluate(text: str) -> Any:
    """Literals, `dict(...)`, arithmetic and names. Anything else is an `InputError`."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"The expression is longer than {MAX_LENGTH:,} characters.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = getattr(error, "msg", "it is malformed or nested too deeply")
        raise InputError(f"{_quote(text)} is not a valid expression: {problem}.") from error
    return _Reader(text.strip()).read(tree.body, 0)


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._count = 0

    def read(self, node: ast.expr, depth: int) -> Any:
        self._count += 1
        if depth > MAX_DEPTH:
            raise self._refusal(node, f"is nested more than {MAX_DEPTH} deep")
        match node:
            case ast.Constant(value=None | bool() | float() | str() as value):
                return value
            case ast.Constant(value=int() as value):
                return self._number(node, lambda: value)
            case ast.Name(id=name):
                return Name(name)
            case ast.Attribute(value=owner, attr=name):
                if isinstance(start := self.read(owner, depth + 1), Name):
                    return Name(f"{start.text}.{name}")
            case ast.List(elts=items):
                return [self.read(item, depth + 1) for item in items]
            case ast.Tuple(elts=items):
                return tuple(self.read(item, depth + 1) for item in items)
            case ast.Dict(keys=keys, values=values):
                names = [key and self.read(key, depth + 1) for key in keys]
                return self._mapping(node, names, values, depth)
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=given):
                values = [keyword.value for keyword in given]
                return self._mapping(node, [keyword.arg for keyword in given], values, depth)
            case ast.Call(func=ast.Name(id="int" | "float" as name), args=[only], keywords=[]):
                if isinstance(inner := self.read(only, depth + 1), int | float | str):
                    return self._number(node, lambda: _CONVERSIONS[name](inner))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                if isinstance(inner := self.read(operand, depth + 1), int | float):
                    return -inner if isinstance(sign, ast.USub) else inner
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return self._combine(node, depth)
        raise self._refusal(node, "is code, and Cavvy reads only values, names and dict(...)")

    def _mapping(
        self, node: ast.expr, keys: list[Any], values: list[ast.expr], depth: int
    ) -> dict[Any, Any]:
        if not all(isinstance(key, str | int) for key in keys):
            raise self._refusal(node, "has a key that is neither text nor an integer")
        mapping = {}
        for key, value in zip(keys, values, strict=True):
            if key in mapping:
                raise self._refusal(node, f"gives '{key}' twice")
            mapping[key] = self.read(value, depth + 1)
        return mapping

    def _combine(self, node: ast.BinOp, depth: int) -> Any:
        before = self._count
        left, right = self.read(node.left, depth + 1), self.read(node.right, depth + 1)
        apply = _ARITHMETIC[type(node.op)]
        match left, node.op, right:
            case int() | float(), ast.Pow(), int() | float() if abs(right) > 64:
                return self._number(node, lambda: float(left) ** right)
            case int() | float(), _, int() | float():
                return self._number(node, lambda: apply(left, right))
            case list(), ast.Add(), list():
                return left + right
            case (list(), ast.Mult(), int() as times) | (int() as times, ast.Mult(), list()):
                self._count += (self._count - before) * max(times, 0)
                if self._count > MAX_VALUES:
                    raise self._refusal(node, f"makes more than {MAX_VALUES:,} values")
                return apply(left, right)
        raise self._refusal(node, "is not arithmetic on numbers")

    def _number(self, node: ast.expr, compute: Callable[[], Any]) -> int | float:
        try:
            value = compute()
        except (ArithmeticError, ValueError) as error:
            raise self._refusal(node, "has no value") from error
        if isinstance(value, float) or (isinstance(value, int) and abs(value) < _LARGEST_INTEGER):
            return value
        raise self._refusal(node, "is too large, or not a real number")

    def _refusal(self, node: ast.expr, problem: str) -> InputError:
        return InputError(f"{_quote(ast.get_source_segment(self._text, node) or '')} {problem}.")


def _quote(text: str) -> str:
    return f"`{textwrap.shorten(text.replace(',', ', '), 80, placeholder=' ...')}`"
