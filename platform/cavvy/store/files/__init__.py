"""The artifact store, and the formats of the files in it."""
