"""DORAEMON: domain randomization by entropy maximization (Tiboni and others, ICLR 2024)."""
