"""Whole LSTM and GRU layers, looped through time."""
