"""A module for each format of agent episodes. `reading` and `writing` choose among them."""
