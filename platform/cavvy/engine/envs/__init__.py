"""Making, wrapping, probing and stepping environments."""
