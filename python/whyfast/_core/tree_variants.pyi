"""Other readings of a tree ensemble."""
