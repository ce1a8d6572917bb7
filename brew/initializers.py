"""How parameters get their first values."""

from brew.model.initializers import (
    ExternalInitializer,
    Initializer,
    PseudoFP16Initializer,
    ReversePseudoFP16Initializer,
    pFP16Initializer,
    update_initializer,
)

__all__ = [
    "ExternalInitializer",
    "Initializer",
    "PseudoFP16Initializer",
    "ReversePseudoFP16Initializer",
    "pFP16Initializer",
    "update_initializer",
]
