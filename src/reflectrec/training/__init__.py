"""Gradient training of PyTorch networks."""
