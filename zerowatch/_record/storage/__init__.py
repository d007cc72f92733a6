"""Rings, journal, copies and retention. It knows nothing of torch."""
