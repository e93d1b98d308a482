//! What a feature does on average: partial dependence, local effects and interactions.
