"""Trees and rule sets that mimic a model."""
