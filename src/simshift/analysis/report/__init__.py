"""The report: what results mean, as one page that works offline, and as figures and tables for a paper."""
