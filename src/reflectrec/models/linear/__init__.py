"""Ranking models that are fitted by linear solves, without gradient descent."""
