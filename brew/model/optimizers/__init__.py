"""The optimizers, a file per family, and what applies one to a model."""
