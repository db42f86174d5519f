"""What a buffer does. A facade's method is a function here, whose first argument is a handle."""
