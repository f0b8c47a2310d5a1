"""Sparse products, row solvers and top-K selection."""
