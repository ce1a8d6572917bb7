"""Reading and updating rows of tables by id, at a cost that follows the ids and never the table."""
