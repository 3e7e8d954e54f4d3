"""Runs one-dataset functions over batches: chunks, threads, devices, status. Knows no model."""
