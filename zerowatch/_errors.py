class UnreadableInput(ValueError):
    """The input cannot be used. The message says why, and what to do."""
