"""`ModelHelper`, its parameter table, initializers, regularizers and optimizers."""
