"""The tables, and statements and transactions that work alike on SQLite and PostgreSQL."""
