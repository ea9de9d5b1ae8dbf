"""Explains the results of studies in one page that works offline, and in figures and tables for a paper."""
