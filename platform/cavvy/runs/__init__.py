"""A run's life: start, drive, checkpoint, resume and delete; progress and signals."""
