"""What the three 2D bundles share."""
