//! Readers of model files, one for each library.
