"""Text that names a run, a dataset, a file or a Python object."""
