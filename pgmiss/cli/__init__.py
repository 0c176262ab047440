"""The command line: a thin shell over the client."""

from pgmiss.cli import datasets, demo, server, training
from pgmiss.cli.common import main

__all__ = ["datasets", "demo", "main", "server", "training"]
