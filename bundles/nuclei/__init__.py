"""Nuclei in microscope images."""
