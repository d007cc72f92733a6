"""What is made to be published."""
