"""Explainable boosting: the estimators, and the shapes that they learn."""
