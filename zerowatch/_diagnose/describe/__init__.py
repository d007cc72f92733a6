"""The parts of findings that several rules share, and what is said when no rule answers."""
