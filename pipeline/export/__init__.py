"""A run as a MONAI bundle that needs no oncoseg."""
