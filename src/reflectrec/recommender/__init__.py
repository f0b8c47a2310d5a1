"""The trained model's interface: IDs, fallbacks, filters, updates and the model file."""
