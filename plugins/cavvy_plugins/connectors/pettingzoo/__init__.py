"""PettingZoo's environments, whether their agents act at once or take turns."""
