"""CRANet, the reflection-augmented autoencoder. `network.py` has the paper's equations."""
