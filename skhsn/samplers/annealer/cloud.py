"""D-Wave's cloud: connecting, telling passing failures from lasting ones, and hiding the token."""

import logging
import re
import threading
import time
import traceback
import warnings
from contextlib import suppress
from typing import Any

import dimod
from dwave.cloud import exceptions
from dwave.cloud.config import load_config
from dwave.system import DWaveSampler
from dwave.system.exceptions import FailoverCondition, RetryCondition

from skhsn.samplers.annealer.account import Address, fingerprint, is_remote

RETRY_PAUSES = (1.0, 2.0, 4.0, 8.0)  # seconds
_CLOSE_SECONDS = 10
_REMEDIES = (
    "Set up Ocean with a valid token (run `dwave setup`, or set DWAVE_API_TOKEN), or use "
    'sampler="neal" to anneal on this computer.'
)
_OTHER_ACCOUNT = (
    "Put the token of the sampler's own account in a profile of Ocean's configuration file, or in "
    'DWAVE_API_TOKEN. To pay with the account that is configured here, set annealer="dwave".'
)
_SERVER_FAULT = re.compile(r"internal (\w+ )?error", re.IGNORECASE)
_TOKEN = re.compile(r"""(token['"]?\s*[:=]\s*['"])[^'"]+""", re.IGNORECASE)


def connect(address: Address) -> DWaveSampler:
    """The QPU at this address. What it leaves open, Ocean's configuration decides."""
    hide_token_from_logs()
    _check_account(address)
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            return _open_sampler(address)
        except exceptions.SolverAuthenticationError as error:
            raise ValueError(f"D-Wave did not accept the API token. {_REMEDIES}") from error
        except Exception as error:
            pause_or_raise([error], pauses)


def _check_account(address: Address) -> None:
    """Before any request, so that a token never travels to another account's endpoint."""
    try:
        token = load_config(profile=address.profile).get("token")
    except ValueError as error:  # Ocean's answer to an unknown profile
        error.add_note(_OTHER_ACCOUNT)
        raise
    if not token:
        raise ValueError(f"No D-Wave API token is configured. {_REMEDIES}")
    if address.account not in (None, fingerprint(token)):
        raise ValueError(
            f"This sampler was made with another D-Wave account than Ocean's configuration selects "
            f"here, so no job was sent. {_OTHER_ACCOUNT}"
        )


def _open_sampler(address: Address) -> DWaveSampler:
    solver, profile, region, endpoint, graph_id, _ = address
    # In two steps, because a constructor that fails leaves its client's 16 threads running.
    sampler = DWaveSampler.__new__(DWaveSampler)
    try:
        sampler.__init__(solver=solver, profile=profile, region=region, endpoint=endpoint)
        if graph_id not in (None, current := sampler.solver.graph_id):
            message = f"The working graph of {solver} has changed from {graph_id} to {current}."
            warnings.warn(f"{message} Layers are embedded in the new one.", stacklevel=2)
    except BaseException:
        if hasattr(sampler, "client"):
            sampler.close()
        raise
    return sampler


def disconnect(sampler: DWaveSampler, wait_for_jobs: bool) -> None:
    """Close the client. That waits for requests under way, so a dead server gets a time limit."""
    closing = threading.Thread(target=sampler.client.close, args=(wait_for_jobs,), daemon=True)
    closing.start()
    closing.join(_CLOSE_SECONDS)


def pause_or_raise(failures: list[Exception], pauses: list[float]) -> None:
    """Use up the next of `pauses` if there is one and every failure may pass; else raise."""
    for failure in failures:
        if not may_pass(failure):
            raise failure
    if not pauses:
        failures[0].add_note(f"skhsn gave up after {len(RETRY_PAUSES) + 1} attempts.")
        raise failures[0]
    time.sleep(pauses.pop(0))


def did_not_run(failure: Exception, job_id: str | None) -> bool:
    """Whether the server turned the job down. Otherwise it may have run, and is charged."""
    error = _original(failure)
    if job_id is None:
        return isinstance(error, exceptions.SolverError)
    has_failed = isinstance(error, exceptions.SolverFailureError | exceptions.SolverOfflineError)
    return has_failed and _status(error) is None  # with a status, it is the request that failed


def retrieve(sampler: DWaveSampler, job_id: str) -> dimod.SampleSet:
    """Wait again for a job that was submitted before."""
    future = sampler.client.retrieve_answer(job_id)
    future.solver = sampler.solver  # for cancelling, and for decoding if the graph has changed
    return future.sampleset


def working_graph(annealer: Any) -> str | None:
    """What identifies the solver and its graph, as the sampler knows them."""
    return str(annealer.solver.identity) if is_remote(annealer) else None


def follow_working_graph(annealer: Any) -> None:
    """Move the sampler on, if the server no longer has the working graph that it knows."""
    if not is_remote(annealer):
        return
    with suppress(OSError):  # all of Ocean's request errors; the job's own error says more
        current = annealer.client.get_solver(annealer.solver.name, refresh=True)
        if current.identity != annealer.solver.identity:
            annealer.trigger_failover()


def _original(failure: Exception) -> BaseException:
    """Ocean's own error, which a sampler made with ``failover=True`` wraps."""
    is_wrapped = isinstance(failure, FailoverCondition | RetryCondition)
    return (failure.__cause__ if is_wrapped else None) or failure


def _status(error: exceptions.SAPIError) -> int | None:
    """The HTTP status. Ocean leaves that of a single problem in the frame that raised the error."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "_handle_problem_status":
            message = frame.f_locals.get("message")
            if isinstance(message, dict) and "error_code" in message:
                return message["error_code"]
    return error.error_code


def may_pass(failure: Exception) -> bool:
    error = _original(failure)
    if isinstance(error, exceptions.SolverOfflineError | exceptions.InvalidAPIResponseError):
        return True  # a gateway's error page arrives as an invalid response
    if isinstance(error, exceptions.SAPIError) and not isinstance(error, exceptions.RequestTimeout):
        if (status := _status(error)) is None:
            return _SERVER_FAULT.search(str(error)) is not None
        return status in (408, 429) or status >= 500
    return isinstance(error, OSError)  # a lost connection, or a request that timed out


def hide_token_from_logs() -> None:
    """Ocean logs its whole configuration at DEBUG level, token included."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("dwave.cloud"):
            logging.getLogger(name).addFilter(_redact)


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = _TOKEN.sub(r"\1***", record.getMessage()), ()
    return True
