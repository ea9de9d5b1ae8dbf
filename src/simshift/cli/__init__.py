"""The `simshift` command: arguments in, tables and progress out."""

from simshift.cli.app import main

__all__ = ["main"]
