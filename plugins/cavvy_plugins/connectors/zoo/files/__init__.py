"""The Zoo's and Stable-Baselines3's files, read as plain data."""
