"""The server process on a loopback port, and model reloading."""

import gc
import socket
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import reflectrec as rr
from reflectrec.serving.reloading import ModelReloader


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_reloads_under_load_fail_no_request(start_server, get_trained_model, tmp_path):
    path = tmp_path / "model.rrec"
    models = [get_trained_model("cranet"), get_trained_model("bias")]
    expected_items = {model.checksum: model.recommend("u1")["item"].to_list() for model in models}
    models[0].save(path)
    stop_event = threading.Event()
    with start_server(path) as (process, client), ThreadPoolExecutor(2) as pool:

        def send_requests():
            checksums = set()
            while not stop_event.is_set():
                body = client.post("/recommend", json={"user": "u1"}).json()
                assert [row["item"] for row in body["items"]] == expected_items[body["checksum"]]
                checksums.add(body["checksum"])
            return checksums

        def get_health():
            return client.get("/health").json()

        futures = [pool.submit(send_requests) for _ in range(2)]
        try:
            for model in models[1], models[0], None, models[1]:
                if model is None:
                    path.write_bytes(path.read_bytes()[:-100])
                    wait_until(lambda: get_health()["stale"])
                    assert get_health()["checksum"] == models[0].checksum
                else:
                    model.save(path)
                    wait_until(lambda model=model: get_health()["checksum"] == model.checksum)
        finally:
            stop_event.set()
        assert set.union(*(future.result() for future in futures)) == set(expected_items)
        assert not get_health()["stale"]
        if (maps := Path(f"/proc/{process.pid}/maps")).exists():
            assert "libtorch" not in maps.read_text()
        process.terminate()
        assert process.wait() == 0 and "truncated" in process.stderr.read()


def test_workers_share_their_metrics_and_stop_cleanly(start_server, model_path):
    with start_server(model_path, "--workers", "2", api_key="secret") as (process, client):
        headers = {"X-API-Key": "secret", "Connection": "close"}
        for _ in range(20):
            assert client.post("/recommend", json={"user": "u1"}, headers=headers).is_success
        assert client.post("/recommend", json={"user": "u1"}).status_code == 401
        assert 'lists_total{source="model"} 20.0' in client.get("/metrics", headers=headers).text
        process.terminate()
        assert process.wait() == 0


def test_model_is_retained_while_file_is_missing(get_trained_model, tmp_path):
    path, reload_statuses = tmp_path / "model.rrec", []
    get_trained_model("bias").save(path)
    reloader = ModelReloader(path, reload_statuses.append)
    path.unlink()
    for _ in range(2):
        reloader.reload_if_changed()
    assert reloader.model.checksum == get_trained_model("bias").checksum
    get_trained_model("popular").save(path)
    reloader.reload_if_changed()
    assert reload_statuses == ["failed", "loaded"]
    assert reloader.model.checksum == rr.load(path).checksum


def test_error_names_port_in_use(run_command, model_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run_command("serve", model_path, "--port", port)
    assert result.status == 2 and f"port {port}" in result.err
    assert "--port or --host" in result.err


def test_replaced_model_is_freed_without_cycle_collector(get_trained_model, tmp_path):
    get_trained_model("auto").save(tmp_path / "model.rrec")
    gc.disable()
    try:
        reloader = ModelReloader(tmp_path / "model.rrec", print)
        reloader.model.similar(user="u1")
        predictor = reloader.model.model_state.rating.predictor
        vectors_reference = weakref.ref(predictor.members[0].user_vectors)
        del predictor
        get_trained_model("bias").save(tmp_path / "model.rrec")
        reloader.reload_if_changed()
        assert vectors_reference() is None
    finally:
        gc.enable()
