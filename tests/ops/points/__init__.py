"""The operators on point clouds, and nets made of them."""
