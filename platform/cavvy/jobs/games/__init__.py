"""The jobs in which policies play each other."""
