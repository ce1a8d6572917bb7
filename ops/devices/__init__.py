"""What any operator may need to know of a GPU. Unlike `cuda`, it needs no Triton."""
