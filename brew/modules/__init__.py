"""A net as a `torch.nn.Module`, which `Predictor.to_torch` makes."""
