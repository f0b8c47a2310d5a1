"""What the autoencoders of both papers share: settings, inputs, the decoder and training."""
