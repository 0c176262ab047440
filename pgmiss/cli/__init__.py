"""The command line: a thin shell over the client."""

from pgmiss.cli import datasets, demo, operations, server, training
from pgmiss.cli.common import main

__all__ = ["datasets", "demo", "main", "operations", "server", "training"]
