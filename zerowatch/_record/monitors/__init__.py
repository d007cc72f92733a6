"""What watches over a running rank: stalls, crashes and early warnings."""
