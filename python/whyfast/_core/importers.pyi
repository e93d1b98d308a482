"""Readers of tree models."""
