"""Model explanations that are right first, then fast."""
