"""Explanations of generated text."""
