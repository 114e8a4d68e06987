"""Segmenting images with a trained run."""
