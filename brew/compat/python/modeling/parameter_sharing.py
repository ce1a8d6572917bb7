"""Sharing parameters between name scopes."""

from brew.model.sharing import ParameterSharing, ParameterSharingContext, parameter_sharing_context

__all__ = ["ParameterSharing", "ParameterSharingContext", "parameter_sharing_context"]
