"""SAGE: Shapley additive global importance."""
