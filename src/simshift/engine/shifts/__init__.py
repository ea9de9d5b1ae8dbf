"""The shifts that act on a simulator, with one file for each kind."""
