"""One reader for each file format or in-memory table type."""
