"""The commands. No statistics."""
