"""Every feature beside its fastest peer, in one table: `python -m bench.sweep`."""
