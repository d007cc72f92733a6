"""What is known of each cause and symptom: its code, page, releases and fixes. Standard library only."""
