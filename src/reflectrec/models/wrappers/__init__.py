"""Scorers that extend another scorer."""
