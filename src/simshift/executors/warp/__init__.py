"""The executor that launches Warp kernels, which can be captured in a graph."""
