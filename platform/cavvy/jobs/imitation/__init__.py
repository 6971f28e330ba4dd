"""The `imitate` job."""
