"""Why the mean output differs between two tables."""
