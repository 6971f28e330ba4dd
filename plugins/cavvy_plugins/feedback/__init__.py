"""Samplers, and the reward source that feedback trains."""
