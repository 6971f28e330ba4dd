"""The job that trains with the Zoo itself."""
