"""Matrix products, which all end in one register tile."""
