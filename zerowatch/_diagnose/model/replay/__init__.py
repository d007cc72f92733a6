"""One rank's events, replayed."""
