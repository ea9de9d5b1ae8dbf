"""The `simshift` command. It reads arguments, and prints tables and progress."""

from simshift.cli.app import main

__all__ = ["main"]
