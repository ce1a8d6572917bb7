"""Gated recurrent units."""

from brew.rnn.gru import GRU, GRUCell

__all__ = ["GRU", "GRUCell"]
