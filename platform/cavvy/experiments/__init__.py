"""Experiment files: their stages, matrices and fingerprints, and the files that go to workers."""
