"""From `where` and `order_by` to SQL, and the choice of an index."""
