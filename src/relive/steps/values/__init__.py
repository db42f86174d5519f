"""From what a user passes to checked bytes: arguments, fields, their schema and its layout."""
