"""Streaming the episodes of any agent format into a store, and out of one."""
