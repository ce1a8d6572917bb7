"""The plan for a GPU. It needs Triton, so it is imported only when a net is to run on one."""
