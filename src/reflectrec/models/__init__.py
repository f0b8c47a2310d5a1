"""The models: each is fitted to indexed events, and gives a scorer made of arrays."""
