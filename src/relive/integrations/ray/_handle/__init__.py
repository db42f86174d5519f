"""What runs in the processes that write and sample."""
