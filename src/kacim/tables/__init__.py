"""Users' tables: reading and writing them, the kinds and roles of their columns, groups, and joins."""

NO_COLUMN = "none"  # as --group-column or --attributes, it turns off those that would be found by their names
