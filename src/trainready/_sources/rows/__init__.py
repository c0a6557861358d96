"""Random access to a split's encoded images, at the cost of one read each. It imports no PyTorch."""
