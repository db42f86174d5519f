"""TRL's training sets."""
