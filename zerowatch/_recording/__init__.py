"""The on-disk format, and its reader."""
