//! LIME: a simple model fitted around one input.
