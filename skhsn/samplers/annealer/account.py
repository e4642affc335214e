"""A QPU and the account that pays for it, as text that holds no token.

The form is ``dwave:<solver name>?profile=...&endpoint=...``, and every part may be left out.
"""

import hashlib
import os
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode


class Address(NamedTuple):
    solver: str | None = None
    profile: str | None = None
    region: str | None = None
    endpoint: str | None = None
    graph_id: str | None = None
    account: str | None = None  # the token's `fingerprint`

    @staticmethod
    def parse(text: str) -> "Address":
        solver, _, query = text.partition(":")[2].partition("?")
        parts = dict(parse_qsl(query, strict_parsing=True))
        if unknown := sorted(parts.keys() - set(Address._fields[1:])):
            raise ValueError(f"annealer names {unknown}, but takes only {Address._fields[1:]}.")
        return Address(solver or None, **parts)

    @staticmethod
    def of(qpu: Any) -> "Address":
        """The address of a live ``DWaveSampler``."""
        config, solver = qpu.client.config, qpu.solver
        profile, account = _profile_with(config.token), fingerprint(config.token)
        return Address(
            solver.name, profile, config.region, config.endpoint, solver.graph_id, account
        )

    def __str__(self) -> str:
        parts = {name: value for name, value in self._asdict().items() if value}
        return f"dwave:{parts.pop('solver', '')}?{urlencode(parts, safe=':/')}"


def is_remote(annealer: Any) -> bool:
    """Whether this sampler holds a connection to D-Wave's cloud."""
    return hasattr(annealer, "client") and hasattr(annealer, "solver")


def fingerprint(token: str) -> str:
    """Enough to tell two tokens apart, and too little to recover one."""
    return hashlib.sha256(b"skhsn account " + token.encode()).hexdigest()[:12]


def _profile_with(token: str) -> str | None:
    """The profile that holds this token. Ocean's client forgets which one it was made from."""
    from dwave.cloud.config import load_config_from_files  # Ocean is slow to import

    named = os.getenv("DWAVE_CONFIG_FILE")
    files = load_config_from_files([named] if named else None)
    return next((name for name in files.sections() if files[name].get("token") == token), None)
