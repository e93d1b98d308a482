"""Groups of strongly related columns."""
