"""Whether the output always moves one way in a feature."""
