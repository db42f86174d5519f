"""Calls that change the store, and the eviction that commits with them."""
