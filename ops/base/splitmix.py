"""A counter-based generator: random bits as a pure function of a key and a position.

It is SplitMix64. Having no state to advance, it gives the same dropout mask on any device, in
any kernel and on any number of threads.
"""

import torch
from torch import Tensor

INCREMENT = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
# A draw is the top bits of the mixed word, which SplitMix64's final shift leaves unchanged.
DRAW_BITS = 24

_WORD = 2**64


def mix(key: int, position: int) -> int:
    """The 64-bit word at a position of a key's stream."""
    word = (key + position * INCREMENT) % _WORD
    for shift, multiplier in ROUNDS:
        word = (word ^ word >> shift) * multiplier % _WORD
    return word ^ word >> 31


def draws(key: int, count: int, device: torch.device) -> Tensor:
    """The top `DRAW_BITS` bits of the first `count` words."""
    words = torch.arange(count, device=device) * _signed(INCREMENT) + _signed(key)
    for shift, multiplier in ROUNDS:
        words = (words ^ _shift_right(words, shift)) * _signed(multiplier)
    return _shift_right(words, 64 - DRAW_BITS)


def _signed(word: int) -> int:
    # torch has no unsigned 64-bit arithmetic, and signed wraps round to the same bits.
    return word - _WORD if word >= _WORD // 2 else word


def _shift_right(words: Tensor, bits: int) -> Tensor:
    return (words >> bits) & (2 ** (64 - bits) - 1)
