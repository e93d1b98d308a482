"""Weak slices: rules that tell where a model does worst."""
