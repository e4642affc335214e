"""Running jobs on a dimod sampler, within a budget of QPU time and despite passing failures."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import dimod
import numpy as np

from skhsn.samplers.annealer import cloud
from skhsn.samplers.annealer.account import is_remote
from skhsn.samplers.base import BudgetExhausted

# For a QPU without a timing model: Advantage's microseconds to program, and to read a full chip.
_PROGRAMMING_TIME, _READOUT_TIME = 16_000, 260


class Job(NamedTuple):
    problem: dimod.BQM
    n_reads: int


class GraphChanged(Exception):
    """The solver has a new working graph, which the jobs in hand were not made for."""


def is_qpu(annealer: Any) -> bool:
    return "auto_scale" in annealer.parameters


class JobRunner:
    """Submits jobs and keeps the account. `qpu_seconds` includes jobs whose answer was lost."""

    def __init__(
        self,
        annealer: Any,
        params: dict[str, Any],
        timeout: float,
        max_qpu_seconds: float,
        rng: np.random.Generator,
    ) -> None:
        self.annealer, self.params, self.rng = annealer, params, rng
        self.timeout, self.max_qpu_seconds = timeout, max_qpu_seconds
        self.qpu_seconds = 0.0
        self.n_jobs = self.n_retries = 0
        self.abandoned_jobs = False
        self._graph = cloud.working_graph(annealer)
        self._overrun = 1.0  # the largest ratio so far of a job's time to its estimate

    def max_reads(self, n_qubits: int) -> int:
        """The most reads that one job of this size may ask for."""
        properties = self.annealer.properties
        limit = properties.get("num_reads_range", [1, 2**31])[1]
        if is_qpu(self.annealer) and "problem_run_duration_range" in properties:
            allowed = 0.95e-6 * properties["problem_run_duration_range"][1]
            one, two = self._estimate(n_qubits, 1), self._estimate(n_qubits, 2)
            limit = min(limit, 1 + int((allowed - one) / (two - one)))
        return max(1, limit)

    def run(self, jobs: Sequence[Job]) -> list[dimod.SampleSet]:
        """All the answers. Jobs go out together, so that they wait in the queue together."""
        answers: dict[int, dimod.SampleSet] = {}
        unread: dict[int, str] = {}  # the ids of jobs that were accepted, but gave no answer yet
        pauses = list(cloud.RETRY_PAUSES)
        self._check_graph()
        while True:
            waiting = {index: job for index, job in enumerate(jobs) if index not in answers}
            failures = self._attempt(waiting, answers, unread)
            if not failures:
                return [answers[index] for index in range(len(jobs))]
            if not all(map(cloud.may_pass, failures)):
                # No documented error tells of a new graph, so any rejection prompts a look.
                cloud.follow_working_graph(self.annealer)
                self._check_graph()
            cloud.pause_or_raise(failures, pauses)
            self.n_retries += len(failures)
            self._check_graph()

    def _check_graph(self) -> None:
        """Another fit that shares the sampler may have moved it on, too."""
        known, self._graph = self._graph, cloud.working_graph(self.annealer)
        if self._graph != known:
            raise GraphChanged

    def _attempt(
        self, jobs: dict[int, Job], answers: dict[int, dimod.SampleSet], unread: dict[int, str]
    ) -> list[Exception]:
        """Submit or retrieve each job once, update `answers` and `unread`, and return failures."""
        costs = {i: self._estimate(len(job.problem), job.n_reads) for i, job in jobs.items()}
        self._check_budget(sum(costs[index] for index in jobs.keys() - unread.keys()))
        failures = []
        in_flight: dict[int, Any] = {}
        try:
            for index, job in jobs.items():
                if index in unread:
                    in_flight[index] = cloud.retrieve(self.annealer, unread.pop(index))
                else:
                    in_flight[index] = self._submit(job)
                    self.qpu_seconds += costs[index]  # until the server says otherwise
            for index in jobs:
                self._wait(in_flight[index])
                answer = in_flight.pop(index)
                try:
                    answer.resolve()
                except Exception as error:
                    failures.append(error)
                    job_id = answer.wait_id(timeout=0)
                    if cloud.did_not_run(error, job_id):
                        self.qpu_seconds -= costs[index]
                    elif job_id and is_remote(self.annealer):
                        unread[index] = job_id
                else:
                    answers[index] = answer
                    self._settle(answer, costs[index])
        finally:  # after a timeout or Ctrl-C
            for answer in in_flight.values():
                self.abandoned_jobs = True
                with suppress(Exception):
                    answer._future.cancel()  # dimod has no public way to the cloud's future
        return failures

    def _submit(self, job: Job) -> dimod.SampleSet:
        offered = {
            "num_reads": job.n_reads,
            "auto_scale": False,  # it would give each job a temperature of its own
            "answer_mode": "raw",
            "label": "skhsn",
            "beta": 1.0,
            "marginals": False,
            "seed": int(self.rng.integers(2**31)),
        }
        known = {name: value for name, value in offered.items() if name in self.annealer.parameters}
        return self.annealer.sample(job.problem, **(known | self.params))

    def _wait(self, answer: dimod.SampleSet) -> None:
        start = time.monotonic()
        while not answer.done():
            waited = time.monotonic() - start
            if waited > self.timeout:
                raise TimeoutError(
                    f"The annealer gave no answer within timeout={self.timeout:g} seconds."
                )
            time.sleep(min(0.001 + waited / 20, 0.1))

    def _estimate(self, n_qubits: int, n_reads: int) -> float:
        """Seconds of QPU access, by the solver's own timing model where it has one."""
        if not is_qpu(self.annealer):
            return 0.0
        try:
            solver = self.annealer.solver
            return 1e-6 * float(solver.estimate_qpu_access_time(n_qubits, n_reads, **self.params))
        except (AttributeError, KeyError, ValueError):
            per_read = self.params.get("annealing_time", 20) + _READOUT_TIME
            return 1e-6 * (_PROGRAMMING_TIME + n_reads * per_read)

    def _check_budget(self, estimate: float) -> None:
        needed = self._overrun * estimate
        if needed and self.qpu_seconds + needed > self.max_qpu_seconds:
            raise BudgetExhausted(
                f"{self.qpu_seconds:.3g} s of QPU time are used and the next jobs need "
                f"{needed:.3g} s, which would pass max_qpu_seconds={self.max_qpu_seconds:g}. "
                "Raise it to go further."
            )

    def _settle(self, answer: dimod.SampleSet, estimate: float) -> None:
        """Replace the estimate that was charged by the job's real time."""
        timing = answer.info.get("timing") or {}
        seconds = 1e-6 * timing["qpu_access_time"] if "qpu_access_time" in timing else estimate
        self.qpu_seconds += seconds - estimate
        self.n_jobs += 1
        if estimate:
            self._overrun = max(self._overrun, seconds / estimate)
