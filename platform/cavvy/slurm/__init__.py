"""Stages as Slurm jobs.

No job opens the user's database. `submitting` gives each a folder with a small one of its own,
`node` runs the stage on that, and `collecting` brings the rows home. All share the artifacts.
"""
