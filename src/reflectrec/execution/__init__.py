"""Thread and memory limits, task execution, and the context of a fit."""
