"""Users' tables: reading and writing them, typing their columns, and the spellings of a label."""
