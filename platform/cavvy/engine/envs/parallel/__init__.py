"""Ordinary environments that step together: in other processes, or in a connector's pool."""
