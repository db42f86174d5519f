"""A module for each format of steps. `reading` and `writing` choose among them."""
