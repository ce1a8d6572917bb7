"""Which kernels each operator gets, at which addresses. Nothing here is compiled."""
