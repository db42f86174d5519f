"""What a buffer is: a ring of named arrays, and each process's handle on it."""
