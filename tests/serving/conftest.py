import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx2
import pytest


@pytest.fixture(scope="session")
def start_server():
    """A context manager that runs `reflectrec serve` on loopback: yields (process, client)."""

    @contextmanager
    def run_server(path, *options, api_key=None):
        command = [sys.executable, "-m", "reflectrec", "serve", path, "--port", "0", *options]
        environment = os.environ | {"REFLECTREC_API_KEY": api_key or ""}
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)
        with process:
            try:
                startup_line = process.stderr.readline()
                assert startup_line.startswith("Serving on http://127.0.0.1:"), startup_line
                base_url = startup_line.split()[-1]
                with httpx2.Client(base_url=base_url, timeout=60, trust_env=False) as client:
                    while process.poll() is None:
                        with suppress(httpx2.ConnectError):
                            client.get("/health")
                            break
                        time.sleep(0.02)
                    yield process, client
            finally:
                process.terminate()

    return run_server
