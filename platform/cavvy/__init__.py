"""Cavvy."""
