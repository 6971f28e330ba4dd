"""A comparison's numbers as tables, figures and files. Nothing here reads a run."""
