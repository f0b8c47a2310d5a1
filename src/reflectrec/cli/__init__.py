"""The command line: a thin layer over the Python API.

Commands import the library when they run, so that `--help` is fast and `--threads` is applied
before any thread pool starts.

A command's parameter has the name of the Python keyword that it supplies; see `option_names`.
"""

from reflectrec.cli.app import main

__all__ = ["main"]
