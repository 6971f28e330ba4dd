"""Moved to `cavvy.inputs`."""

from cavvy.inputs import read_value

__all__ = ["read_value"]
