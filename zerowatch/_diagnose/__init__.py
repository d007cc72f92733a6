"""Judges a recording: replays each rank, aligns the ranks, and asks the rules."""
