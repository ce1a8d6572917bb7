"""Passes, memory and stages, whatever the device."""
