"""What confidential computing costs, and how much of that co-encryption wins back."""
