"""The interface of shap 0.54."""
