"""Conditions on features, and rules made of them."""
