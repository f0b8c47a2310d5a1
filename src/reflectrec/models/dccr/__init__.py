"""DCCR: denoising autoencoders of users and of items, fused. `network.py` has the equations."""
