"""The engine as Warp kernels. Each has a twin on the host, and the tests hold the two equal."""
