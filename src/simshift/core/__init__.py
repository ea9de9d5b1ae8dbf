"""Random streams, distributions and formulas. This package imports no simulator and no other part of simshift."""
