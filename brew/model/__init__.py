"""`ModelHelper`, its parameter table, initializers and optimizers."""

__all__: list[str] = []
