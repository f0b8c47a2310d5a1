"""The models against which all others are compared."""
