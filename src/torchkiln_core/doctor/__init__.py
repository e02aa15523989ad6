"""`torchkiln doctor`: try each link that torch.compile needs, in any environment."""
