"""The `train` job, and the checks that every job that trains shares with it."""
