"""The cache of compiled code: where it lives, keeping it whole, and keeping it small."""
