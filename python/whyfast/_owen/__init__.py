"""Hierarchies and the computation of Owen values, for tables, texts, images and prompts."""
