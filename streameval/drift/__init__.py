"""Checks of a window against a reference."""
