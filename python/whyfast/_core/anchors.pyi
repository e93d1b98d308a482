"""Anchors: rules under which a prediction holds."""
