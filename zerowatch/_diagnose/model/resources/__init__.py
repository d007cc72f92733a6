"""Where a rank's memory and time went."""
