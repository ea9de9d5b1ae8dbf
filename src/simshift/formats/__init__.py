"""Files to declarations."""
