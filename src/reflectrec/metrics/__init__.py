"""Error and ranking metrics over arrays."""
