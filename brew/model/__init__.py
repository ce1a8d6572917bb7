"""`ModelHelper`, its parameter table, initializers, regularizers and optimizers."""

__all__: list[str] = []
