"""A loopback stand-in for D-Wave's Solver API, complete enough to drive the real DWaveSampler.

Its chip is an ideal thermal sampler at a temperature that the client is not told. Limits follow
D-Wave's documentation and access times follow Ocean's timing model. Error texts are invented.
"""

import base64
import json
import threading
import time
import uuid
import zlib
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
from dwave.cloud.solver import StructuredSolver
from dwave.cloud.testing.mocks import qpu_problem_timing_data
from dwave.system.coupling_groups import coupling_groups
from dwave.system.samplers.dwave_sampler import qpu_graph
from dwave.system.testing import MockDWaveSampler

from skhsn._numerics.compile import kernel

TOKEN = "loopback-test-token"
SOLVER_NAME = "Mock_QPU"
# Bonds above a threshold join clusters: chains, then world-lines, then everything.
CLUSTER_THRESHOLDS = (2.5, 0.4, 0.0)
BURN_IN_CYCLES, CYCLES_PER_READ = 12, 2


@kernel
def find_root(parent, spin):
    while parent[spin] != spin:
        parent[spin] = parent[parent[spin]]
        spin = parent[spin]
    return spin


@kernel
def flip_clusters(spins, fields, first, second, couplings, threshold, rng):
    """Swendsen-Wang on the bonds above `threshold`; the clusters feel the others by heat bath."""
    n = len(spins)
    parent = np.arange(n)
    for e in range(len(couplings)):
        energy = couplings[e] * spins[first[e]] * spins[second[e]]
        if energy > threshold and rng.random() > np.exp(-2 * energy):
            parent[find_root(parent, first[e])] = find_root(parent, second[e])
    alignment, sign = np.zeros(n), np.ones(n, np.int8)
    for i in range(n):
        parent[i] = find_root(parent, i)
        alignment[parent[i]] += fields[i] * spins[i]
    # Each cluster's weak bonds to other clusters, as a linked list of bond ends.
    head, following = np.full(n, -1), np.empty(2 * len(couplings), np.int64)
    for e in range(len(couplings)):
        u, v = parent[first[e]], parent[second[e]]
        if u != v and abs(couplings[e]) <= threshold:
            following[2 * e], following[2 * e + 1] = head[u], head[v]
            head[u], head[v] = 2 * e, 2 * e + 1
    for cluster in range(n):
        if parent[cluster] != cluster:
            continue
        total, end = alignment[cluster], head[cluster]
        while end >= 0:
            i, j = first[end // 2], second[end // 2]
            total += couplings[end // 2] * spins[i] * spins[j] * sign[parent[i]] * sign[parent[j]]
            end = following[end]
        if rng.random() * (1 + np.exp(2 * total)) < 1:
            sign[cluster] = -1
    for i in range(n):
        spins[i] *= sign[parent[i]]


def thermal_reads(fields, first, second, couplings, n_reads, rng):
    """Reads from p(s) ~ exp(fields . s + sum of couplings s s), which no strong chain freezes."""
    spins = rng.choice(np.array([-1, 1], np.int8), len(fields))
    reads = np.empty((n_reads, len(fields)), np.int8)
    for read in range(n_reads):
        for threshold in CLUSTER_THRESHOLDS * (CYCLES_PER_READ if read else BURN_IN_CYCLES):
            flip_clusters(spins, fields, first, second, couplings, threshold, rng)
        reads[read] = spins
    return reads


@lru_cache
def chip_properties(topology, size, dead_share):
    shape = {"topology_type": topology, "topology_shape": [size]}
    qubits = MockDWaveSampler(**shape).nodelist
    dead = {
        q
        for q, draw in zip(qubits, np.random.default_rng(0).random(len(qubits)), strict=True)
        if draw < dead_share
    }
    properties = MockDWaveSampler(**shape, broken_nodes=dead).properties
    if topology == "zephyr":  # Advantage2 limits each side of a qubit, and not the whole
        del properties["per_qubit_coupling_range"]
        properties["per_group_coupling_range"] = [-13.0, 10.0]
    timing = qpu_problem_timing_data("advantage")
    return properties | {"problem_run_duration_range": [0, 1e6], "problem_timing_data": timing}


def coupling_sums(properties):
    """The name of the solver's limit on sums of couplings, and for each coupler its two sums."""
    couplers = properties["couplers"]
    if "per_qubit_coupling_range" in properties:
        return "per_qubit_coupling_range", np.array(couplers)
    shape = properties["topology"]["shape"]
    graph = qpu_graph("zephyr", shape, properties["qubits"], couplers)
    group = {end: index for index, ends in enumerate(coupling_groups(graph)) for end in ends}
    return "per_group_coupling_range", np.array([[group[u, v], group[v, u]] for u, v in couplers])


def encode(values, dtype):
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


def decode(text):
    return np.frombuffer(base64.b64decode(text), "<f8")


class MockSolverAPI:
    """Serves one QPU while used as a context manager. Tests may change attributes at any time.

    beta, coupled_beta : the inverse temperature; and that of problems with couplers, if different.
    field_offset : added to every programmed h, like a badly calibrated chip.
    token : the one account that it serves.
    faults : one per coming submission: None, an HTTP status, the text with which the job fails, or
        (status, text) for an error of that problem alone in a request that succeeds.
    answer_faults : HTTP statuses for the coming downloads of answers.
    stalled : while true, new jobs stay in the queue for ever.
    submitted, cancelled, n_requests, qpu_seconds : what the server has seen and charged.
    """

    def __init__(
        self,
        topology="pegasus",
        size=6,
        dead_share=0.01,
        beta=4.5,
        coupled_beta=None,
        field_offset=0.0,
        token=TOKEN,
        **properties,
    ):
        self.token = token
        self.set_graph("01abc", chip_properties(topology, size, dead_share) | properties)
        self.beta, self.coupled_beta, self.field_offset = beta, coupled_beta, field_offset
        self.faults, self.answer_faults, self.stalled = [], [], False
        self.submitted, self.cancelled, self.n_requests, self.qpu_seconds = [], [], 0, 0.0
        self.jobs, self.lock = {}, threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.api = self
        url = f"http://127.0.0.1:{self._server.server_port}"
        #: Every address that Ocean knows, so that no default is left to fall back on.
        self.environment = {
            "DWAVE_API_ENDPOINT": f"{url}/sapi/",
            "DWAVE_LEAP_API_ENDPOINT": f"{url}/leap/",
            "DWAVE_METADATA_API_ENDPOINT": f"{url}/metadata/",
            "DWAVE_API_TOKEN": token,
        }

    def set_graph(self, graph_id, properties):
        """Serve this working graph from now on, and reject jobs made for another."""
        self.properties = properties
        self.identity = {"name": SOLVER_NAME, "version": {"graph_id": graph_id}}
        self.solver = {
            "identity": self.identity,
            "status": "ONLINE",
            "description": "A mock",
            "avg_load": 0.0,
            "properties": properties,
        }
        self._timing_model = StructuredSolver(None, self.solver).estimate_qpu_access_time
        self._qubits = np.array(properties["qubits"])
        self._couplers = np.searchsorted(self._qubits, properties["couplers"])
        self._coupling_sums = coupling_sums(properties)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def submit(self, job, rejection):
        self.submitted.append(job["params"])
        if job["solver"] != self.identity:
            rejection = (404, "No such solver")
        if isinstance(rejection, tuple):
            return {"error_code": rejection[0], "error_msg": rejection[1]}
        status = {"id": str(uuid.uuid4()), "type": job["type"], "solver": self.identity}
        try:
            if rejection:
                raise ValueError(rejection)
            if self.stalled:
                result = {"status": "PENDING"}
            else:
                result = {"status": "COMPLETED", "answer": self._solve(job)}
        except ValueError as error:
            result = {"status": "FAILED", "error_message": str(error)}
        self.jobs[status["id"]] = status | result
        return status | {"status": "PENDING"}

    def _solve(self, job):
        params, h = job["params"], decode(job["data"]["lin"])
        active = ~np.isnan(h)
        in_use = active[self._couplers].all(axis=1)
        ends = (np.cumsum(active) - 1)[self._couplers[in_use]]
        h, J = h[active], decode(job["data"]["quad"])
        load = self._load(h, J, in_use)
        (first, second), J = ends[J != 0].T.copy(), J[J != 0]

        n_reads = params.get("num_reads", 1)
        auto_scale = params.get("auto_scale", True)
        access_time = float(self._timing_model(len(h), **params))
        if job["type"] != "ising":
            raise ValueError("only Ising problems are supported")
        if load > 1 and not auto_scale:
            raise ValueError("h or J is out of range")
        if not 1 <= n_reads <= self.properties["num_reads_range"][1]:
            raise ValueError("num_reads is out of range")
        if access_time > self.properties["problem_run_duration_range"][1]:
            raise ValueError("the run would take too long")

        beta = self.coupled_beta if self.coupled_beta and len(J) else self.beta
        beta /= load if auto_scale and load else 1
        # Seeded by the job, because jobs that are sent together arrive in any order.
        rng = np.random.default_rng(zlib.crc32(json.dumps(job["data"]).encode()))
        reads = thermal_reads(
            -beta * (h + self.field_offset), first, second, -beta * J, n_reads, rng
        )
        energies = reads @ h + (reads[:, first] * reads[:, second]) @ J
        self.qpu_seconds += 1e-6 * access_time
        return {
            "format": "qp",
            "num_variables": self.properties["num_qubits"],
            "active_variables": encode(self._qubits[active], "<i4"),
            "energies": encode(energies, "<f8"),
            "solutions": encode(np.packbits(reads > 0, axis=1), "u1"),
            "num_occurrences": encode(np.ones(n_reads), "<i4"),
            "timing": {"qpu_access_time": access_time},
        }

    def _load(self, h, J, in_use):
        """The largest ratio of a term to its limit."""
        name, sums = self._coupling_sums
        totals = np.bincount(sums[in_use].ravel(), J.repeat(2))
        terms = {"h_range": h, "extended_j_range": J, name: totals}
        return max(
            (values / limit).max(initial=0)
            for name, values in terms.items()
            for limit in self.properties[name]
        )


class Handler(BaseHTTPRequestHandler):
    @property
    def api(self):
        return self.server.api

    def log_message(self, *arguments):
        pass

    def reply(self, body, code=200):
        data = json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Type", self.headers["Accept"])  # the client checks the version
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def fail(self, code):
        self.reply({"error_code": code, "error_msg": f"HTTP {code}"}, code)

    def serve(self, respond):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Content-Encoding"] == "deflate":
            body = zlib.decompress(body)
        with self.api.lock:
            self.api.n_requests += 1
            if self.headers["X-Auth-Token"] == self.api.token:
                respond(json.loads(body or "null"))
            else:
                self.fail(401)

    def do_GET(self):
        if self.api.stalled:
            time.sleep(0.02)  # the real server holds a poll open
        self.serve(self.look_up)

    def do_POST(self):
        self.serve(self.submit)

    def do_DELETE(self):
        self.serve(self.cancel)

    def look_up(self, _):
        url, api = urlsplit(self.path), self.api
        match url.path.strip("/").split("/")[1:]:
            case ["solvers", "remote"]:
                self.reply([api.solver])
            case ["solvers", "remote", name] if name == SOLVER_NAME:
                self.reply(api.solver)
            case ["problems"]:
                jobs = [api.jobs[key] for key in parse_qs(url.query)["id"][0].split(",")]
                self.reply([{k: v for k, v in job.items() if k != "answer"} for job in jobs])
            case ["problems", _] if api.answer_faults:
                self.fail(api.answer_faults.pop(0))
            case ["problems", key] if key in api.jobs:
                self.reply(api.jobs[key])
            case _:
                self.fail(404)

    def submit(self, jobs):
        fault = self.api.faults.pop(0) if self.api.faults else None
        if isinstance(fault, int):
            self.fail(fault)
        else:
            self.reply([self.api.submit(job, fault) for job in jobs])

    def cancel(self, keys):
        self.api.cancelled += keys
        for key in keys:
            self.api.jobs[key]["status"] = "CANCELLED"
        self.reply([self.api.jobs[key] for key in keys])
