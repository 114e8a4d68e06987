"""Glands in colorectal histology."""
