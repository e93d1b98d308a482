"""Whether several fitted models give the same reasons."""
