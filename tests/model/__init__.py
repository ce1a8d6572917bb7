"""The parameter table and the optimizers."""
