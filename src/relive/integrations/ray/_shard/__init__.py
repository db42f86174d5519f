"""What runs in each Ray actor."""
