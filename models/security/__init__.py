"""What confidential computing adds to a transfer, and an executable reference of its protocol."""
