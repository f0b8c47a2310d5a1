"""Evaluation results as tables, charts and an HTML page."""
