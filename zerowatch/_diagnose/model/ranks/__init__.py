"""The ranks compared: where they wait, and where they diverged."""
