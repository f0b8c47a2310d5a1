"""Load-test one server worker with wrk over loopback: serving.py MODEL [SECONDS].

Measures /recommend for random known users against /health, which does no work. Then replaces the
model file 20 times under load, once with a truncated file.
"""

import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
from timing import build_command

import reflectrec as rr

CONNECTION_COUNT = 8
RELOAD_COUNT = 20
WRK_SCRIPT_TEMPLATE = """
local users = {%s}
request = function()
  local body = '{"user": "' .. users[math.random(#users)] .. '"}'
  return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
end
"""


@contextmanager
def start_server(model_path):
    """Yield the server's process and an HTTP client for it."""
    command = build_command("serve", model_path, "--port", "0")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stderr.readline().split()[-1]
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                while process.poll() is None:
                    with suppress(httpx2.ConnectError):
                        client.get("/health")
                        break
                yield psutil.Process(process.pid), client
        finally:
            process.terminate()


def start_wrk(client, route, seconds, *options):
    command = ["wrk", "-t1", f"-c{CONNECTION_COUNT}", f"-d{seconds}s", "--latency", *options]
    url = str(client.base_url.join(route))
    return subprocess.Popen([*command, url], stdout=subprocess.PIPE, text=True)


def read_wrk_summary(wrk):
    """Wait for the process `wrk` to exit, and return its results as one line."""
    output = wrk.communicate()[0]
    rate = re.search(r"Requests/sec:\s+(\d+)", output)[1]
    p99_latency = re.search(r" 99% +(\S+)", output)[1]
    failures = re.findall(r"(?:Non-2xx|Socket errors).*", output) or "none"
    return f"{rate} requests per second, p99 {p99_latency}, failures: {failures}"


def read_resident_memory(server):
    time.sleep(0.5)
    is_torch_loaded = any("libtorch" in mapping.path for mapping in server.memory_maps())
    assert not is_torch_loaded, "The server process has loaded PyTorch."
    return f"{server.memory_info().rss / 1e6:.0f} MB"


def reload_repeatedly(client, model_path, versions):
    """Write each of two `versions` to `model_path` in turn, and wait for /health to report it."""
    for reload_index in range(RELOAD_COUNT):
        if reload_index == RELOAD_COUNT // 2:
            model_path.write_bytes(model_path.read_bytes()[:-1000])
            expected_health = {"stale": True}
        else:
            version = versions[reload_index % 2]
            expected_health = {"checksum": version.checksum, "stale": False}
            version.save(model_path)
        while not expected_health.items() <= client.get("/health").json().items():
            time.sleep(0.05)


def main(source_path, seconds=5):
    model = rr.load(source_path)
    users, items = model.model_state.users.ids, model.model_state.items.ids
    versions = model.update([("new user", items[0])]), model
    with tempfile.TemporaryDirectory() as directory:
        model_path, script_path = Path(directory, "model.rrec"), Path(directory, "users.lua")
        script_path.write_text(WRK_SCRIPT_TEMPLATE % json.dumps(users[:50_000].to_list())[1:-1])
        model.save(model_path)
        with start_server(model_path) as (server, client):
            print("/health:", read_wrk_summary(start_wrk(client, "/health", seconds)))
            wrk = start_wrk(client, "/recommend", seconds, "-s", script_path)
            print("/recommend:", read_wrk_summary(wrk), read_resident_memory(server))

            wrk = start_wrk(client, "/recommend", 3600, "-s", script_path)
            try:
                reload_repeatedly(client, model_path, versions)
            finally:
                wrk.send_signal(signal.SIGINT)
            summary = read_wrk_summary(wrk)
            print(f"during {RELOAD_COUNT} reloads:", summary, read_resident_memory(server))

            bodies_by_route = {
                "/explain": {"user": users[0], "item": items[0]},
                "/similar": {"user": users[0]},
                "/recommend/batch": {"users": users[:1000].to_list()},
            }
            for route, body in bodies_by_route.items():
                client.post(route, json=body).raise_for_status()
            print(f"after {', '.join(bodies_by_route)}:", read_resident_memory(server))


if __name__ == "__main__":
    main(*sys.argv[1:])
