"""Writes a process's recording. Standard library only; knows nothing of torch."""
