"""Certificates and the matrix, rendered for people."""
