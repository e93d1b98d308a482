"""The results of `whyfast.nn`. They hold NumPy arrays, so they load without torch."""
