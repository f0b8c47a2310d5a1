"""Trees of arrays as files that are written atomically."""
