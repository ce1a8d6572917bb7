"""Name and device scopes."""

from brew.graph.scope import (
    SEPARATOR,
    CurrentDeviceScope,
    CurrentNameScope,
    DeviceScope,
    EmptyDeviceScope,
    EmptyNameScope,
    NameScope,
)

__all__ = [
    "CurrentDeviceScope",
    "CurrentNameScope",
    "DeviceScope",
    "EmptyDeviceScope",
    "EmptyNameScope",
    "NameScope",
]

# Private in Caffe2 too, but scripts use it.
_NAMESCOPE_SEPARATOR = SEPARATOR
