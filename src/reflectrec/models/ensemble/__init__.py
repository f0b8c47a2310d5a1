"""The default model: an ensemble for each head, weighted on validation rows."""
