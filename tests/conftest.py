"""Keeps every test away from the network, and from the developer's D-Wave account."""

import ipaddress
import os
import socket
import sys

import pytest

LOCAL_NAMES = {None, "", "localhost"}


def as_address(host):
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def refuse_remote_hosts(event, arguments):
    """An audit hook, so that it covers every thread and every library."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
        allowed = host in LOCAL_NAMES or as_address(host) or host == socket.gethostname()
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
        allowed = host in LOCAL_NAMES or getattr(as_address(host), "is_loopback", False)
    else:
        return
    if not allowed:
        raise PermissionError(f"Tests may only use the loopback interface, not {host!r}.")


def pytest_configure(config):
    # Not a fixture: doctests outside this folder, and imports, need the same protection.
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    for name in list(os.environ):
        if name.upper().startswith("DWAVE_") or name.upper().endswith("_PROXY"):
            environment.delenv(name)
    environment.setenv("DWAVE_CONFIG_FILE", os.devnull)  # Ocean then looks for no other file
    environment.setenv("DWAVE_CACHE_ENABLED", "false")
    sys.addaudithook(refuse_remote_hosts)


@pytest.fixture
def start_api(monkeypatch):
    """Starts a `MockSolverAPI` with the given settings, and points ``"dwave"`` at it."""
    from skhsn.samplers.annealer import cloud
    from tests.mock_sapi import MockSolverAPI

    started = []

    def start(**settings):
        started.append(MockSolverAPI(**settings).__enter__())
        for name, value in started[-1].environment.items():
            monkeypatch.setenv(name, value)
        return started[-1]

    monkeypatch.setattr(cloud, "RETRY_PAUSES", (0.0,) * len(cloud.RETRY_PAUSES))
    yield start
    for api in started:
        api.__exit__()


@pytest.fixture
def api(start_api):
    """A running `MockSolverAPI` with its default chip and temperature."""
    return start_api()
