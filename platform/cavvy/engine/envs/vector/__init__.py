"""Environments that are batches already, and reset their copies by themselves."""
