"""Event logs, attributes, IDs and rating scales, and their splits."""
