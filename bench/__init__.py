"""Measurements. Run a module from the project's root: `python -m bench.peers`."""
