"""The model that helpers add to."""

from brew.model.extract import ExtractPredictorNet
from brew.model.helper import ModelHelper

__all__ = ["ExtractPredictorNet", "ModelHelper"]
