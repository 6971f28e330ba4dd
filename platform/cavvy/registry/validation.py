"""Pydantic's errors as sentences."""

from pydantic_core import ErrorDetails


def explain(problem: ErrorDetails, key: str) -> str:
    """What is wrong with the value of `key`."""
    if problem["type"] == "missing":
        return f"'{key}' is needed."
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return f"{message}."
    if message.startswith("Input should"):
        wanted = message.removeprefix("Input ").replace("a valid tuple", "a list")
        return f"'{key}' {wanted.partition(', unable')[0]}, not {problem['input']!r}."
    return f"'{key}': {message}."
