"""Readers of files and frames, and writers of result tables."""
