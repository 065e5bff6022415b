"""Users' tables: reading and writing them, the kinds and roles of their columns, groups, and joins."""
