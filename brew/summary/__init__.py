"""A model at a glance: as a table, as data and as a picture."""
