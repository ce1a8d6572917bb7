"""Made-up inputs of a given shape, in the order that the net takes them, and then the labels.

Real Caffe2 runs this file too, under Python 3.8.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from families import LETTERS, TABLE_ROWS, TABLES, TOKENS

if TYPE_CHECKING:
    from numpy.random import Generator

    Batch = dict[str, Any]


def examples(random: Generator, shape: tuple[int, ...]) -> Batch:
    labels = random.integers(10, size=shape[0], dtype=np.int32)
    return {"data": random.standard_normal(shape, np.float32), "label": labels}


def pixels(random: Generator, shape: tuple[int, ...]) -> Batch:
    labels = random.integers(10, size=(shape[0], *shape[2:]), dtype=np.int32)
    return {"data": random.standard_normal(shape, np.float32), "label": labels}


def letters(random: Generator, shape: tuple[int, ...]) -> Batch:
    codes = random.integers(LETTERS, size=(shape[0] + 1, shape[1]), dtype=np.int32)
    return {"data": np.eye(LETTERS, dtype=np.float32)[codes[:-1]], "label": codes[1:].ravel()}


def tokens(random: Generator, shape: tuple[int, ...]) -> Batch:
    codes = random.integers(TOKENS, size=(shape[0], shape[1] + 1), dtype=np.int32)
    return {"data": codes[:, :-1].astype(np.int64), "label": codes[:, 1:].ravel()}


def clicks(random: Generator, shape: tuple[int, ...]) -> Batch:
    """Bags of 1 to 19 ids. As with words, an id's frequency falls with its rank."""
    lengths = random.integers(1, 20, shape[0], dtype=np.int32)
    batch: Batch = {"data": random.standard_normal(shape, np.float32), "lengths": lengths}
    for table in range(TABLES):
        ranks = (TABLE_ROWS ** random.random(lengths.sum())).astype(np.int64)
        batch[f"ids{table}"] = random.permutation(TABLE_ROWS)[ranks - 1]
    return {**batch, "label": random.integers(2, size=(shape[0], 1)).astype(np.float32)}
