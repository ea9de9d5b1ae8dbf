"""`simshift.check`: measures whether each shift changes a simulation."""
