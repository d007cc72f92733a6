"""The model of a whole run that the rules question."""
