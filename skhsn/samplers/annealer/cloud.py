"""D-Wave's cloud: connecting, telling passing failures from lasting ones, and hiding the token."""

import logging
import re
import threading
import time
from typing import Any

from dwave.cloud import exceptions
from dwave.cloud.config import load_config
from dwave.system import DWaveSampler
from dwave.system.exceptions import FailoverCondition

RETRY_PAUSES = (1.0, 2.0, 4.0, 8.0)  # seconds
_CLOSE_SECONDS = 10
_REMEDIES = (
    "Set up Ocean with a valid token (run `dwave setup`, or set DWAVE_API_TOKEN), or use "
    'sampler="neal" to anneal on this computer.'
)
_TOKEN = re.compile(r"""(token['"]?\s*[:=]\s*['"])[^'"]+""", re.IGNORECASE)


def connect(solver: str | None) -> DWaveSampler:
    """The QPU that Ocean's configuration selects, or the one named."""
    hide_token_from_logs()
    # Ocean would find this out too, but in some set-ups only after a network request.
    if not load_config().get("token"):
        raise ValueError(f"No D-Wave API token is configured. {_REMEDIES}")
    pauses = list(RETRY_PAUSES)
    while True:
        try:
            return _open_sampler(solver)
        except exceptions.SolverAuthenticationError as error:
            raise ValueError(f"D-Wave did not accept the API token. {_REMEDIES}") from error
        except Exception as error:
            pause_or_raise([error], pauses)


def _open_sampler(solver: str | None) -> DWaveSampler:
    # In two steps, because a constructor that fails leaves its client's 16 threads running.
    sampler = DWaveSampler.__new__(DWaveSampler)
    try:
        sampler.__init__(solver=solver)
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
        if not _may_pass(_original(failure)):
            raise failure
    if not pauses:
        failures[0].add_note(f"skhsn gave up after {len(RETRY_PAUSES) + 1} attempts.")
        raise failures[0]
    time.sleep(pauses.pop(0))


def was_refused(failure: Exception, answer: Any) -> bool:
    """Whether the job certainly did not run. One that only lost its answer may be charged."""
    error = _original(failure)
    if isinstance(error, exceptions.SolverFailureError | exceptions.SolverOfflineError):
        return True
    return isinstance(error, exceptions.SolverError) and answer.wait_id(timeout=0) is None


def _original(failure: Exception) -> BaseException:
    """Ocean's own error, which a sampler made with ``failover=True`` wraps."""
    return (failure.__cause__ if isinstance(failure, FailoverCondition) else None) or failure


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, exceptions.SolverOfflineError | exceptions.InvalidAPIResponseError):
        return True  # a gateway's error page arrives as an invalid response
    if isinstance(error, exceptions.SAPIError) and not isinstance(error, exceptions.RequestTimeout):
        return error.error_code in (408, 429) or (error.error_code or 0) >= 500
    return isinstance(error, OSError)  # a lost connection, or a request that timed out


def hide_token_from_logs() -> None:
    """Ocean logs its whole configuration at DEBUG level, token included."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("dwave.cloud"):
            logging.getLogger(name).addFilter(_redact)


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = _TOKEN.sub(r"\1***", record.getMessage()), ()
    return True
