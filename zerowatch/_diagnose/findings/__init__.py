"""What a diagnosis is made of."""
