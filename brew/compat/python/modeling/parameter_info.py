"""What a model knows about each parameter."""

from brew.model.parameters import ParameterInfo, ParameterTags, ParameterType

__all__ = ["ParameterInfo", "ParameterTags", "ParameterType"]
