"""The model that helpers add to."""

from brew.model.helper import ModelHelper

__all__ = ["ModelHelper"]
