"""Tumour spheroids in bright-field wells."""
