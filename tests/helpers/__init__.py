"""The helpers, and the nets that they emit."""
