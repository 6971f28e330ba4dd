"""Comparisons of runs: contenders, statistics, tables and figures."""
