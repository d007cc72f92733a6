"""Diagnoses a job from its console output."""
