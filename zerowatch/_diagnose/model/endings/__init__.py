"""How each rank ended or stopped."""
