"""Turns console text into incidents: exceptions and known lines, with their frames and ranks."""
