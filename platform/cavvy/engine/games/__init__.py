"""Games in which other policies take some of the seats."""
