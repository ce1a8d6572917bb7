"""The wire format and databases."""
