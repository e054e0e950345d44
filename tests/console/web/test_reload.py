"""The console's requests while the service reloads the project."""

import http.client
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import httpx2
import pytest

from tests.support.postgres import find_unused_port
from tests.support.project import wait_until

pytestmark = pytest.mark.slow


def count_server_starts(service):
    return service.output().count("listening")


def start_service(project):
    project.configure(web={"port": (port := find_unused_port())})
    service = project.spawn_cli("run", "--role", "web")
    wait_until(lambda: count_server_starts(service) == 1)
    return service, port


def reload_service(service):
    start_count = count_server_starts(service)
    service.send_signal(signal.SIGHUP)
    wait_until(lambda: count_server_starts(service) > start_count)


def test_requests_in_flight_and_arriving_during_reloads_are_answered(sqlite_project):
    token = sqlite_project.run_cli_json("token", "create", "ana", "--role", "operator")["token"]
    service, port = start_service(sqlite_project)
    stop_event, body = Event(), json.dumps({"reason": "in flight"}).encode()

    def poll_server(headers):
        statuses = set()
        with httpx2.Client(headers=headers, trust_env=False, timeout=30) as client:
            while not stop_event.wait(0.005):
                statuses.add(client.get(f"http://127.0.0.1:{port}/healthz").status_code)
        return statuses

    with ThreadPoolExecutor() as pool, closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", "Content-Length": len(body)}
        connection.request("POST", "/api/pause", body[:5], headers)
        pollers = [pool.submit(poll_server, {"Connection": mode}) for mode in ("close", "keep-alive")]
        try:
            for _ in range(3):
                reload_service(service)
            connection.send(body[5:])
            [pause] = json.load(connection.getresponse())
        finally:
            stop_event.set()

    assert pause["reason"] == "in flight"
    assert [poller.result() for poller in pollers] == [{200}, {200}]
    service.terminate()
    assert service.wait(30) == 0


def test_reload_moves_the_console_to_a_new_port_and_releases_the_old_one(sqlite_project):
    service, old_port = start_service(sqlite_project)
    sqlite_project.configure(web={"port": (new_port := find_unused_port())})
    reload_service(service)

    def is_old_port_closed():
        try:
            httpx2.get(f"http://127.0.0.1:{old_port}/healthz", trust_env=False)
        except httpx2.TransportError as error:
            return isinstance(error, httpx2.ConnectError)
        return False

    assert httpx2.get(f"http://127.0.0.1:{new_port}/healthz", trust_env=False).status_code == 200
    wait_until(is_old_port_closed)
