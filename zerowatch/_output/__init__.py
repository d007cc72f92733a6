"""Presents a diagnosis or a recording to people."""
