"""The state of the weights that a failure involved."""
