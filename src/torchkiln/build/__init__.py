"""From a variant to locks, an image and a SIF."""
