"""Model comparison, hyperparameter tuning, reports and the papers' studies."""
