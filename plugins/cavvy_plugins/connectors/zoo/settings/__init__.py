"""The Zoo's hyperparameter files, read as presets."""
