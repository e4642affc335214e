"""The real DWaveSampler against a loopback Solver API: failures, money and secrets."""

import copy
import logging
import os
import pickle
import threading

import numpy as np
import pytest
from dwave.cloud import exceptions
from dwave.cloud.config import load_config
from dwave.system import DWaveSampler, EmbeddingComposite
from dwave.system.testing import MockDWaveSampler
from sklearn.base import clone

from skhsn.samplers import AnnealerSampler, BudgetExhausted
from skhsn.samplers.annealer import cloud
from tests import oracle
from tests.conftest import refuse_remote_hosts
from tests.mock_sapi import SOLVER_NAME, TOKEN, chip_properties
from tests.samplers.test_annealer import assert_moments_within_noise
from tests.samplers.test_annealer_qpu import free_problems, moments_and_diagnostics

ISING = oracle.random_ising(3, 5, seed=0)
ONE_QUBIT = oracle.random_ising(1, 1, seed=0)


def client_threads():
    return [thread for thread in threading.enumerate() if "(_do_" in thread.name]


def run(**settings):
    return moments_and_diagnostics(AnnealerSampler("dwave", 100, **settings), ISING)[1]


@pytest.fixture
def live(api):
    with DWaveSampler(endpoint=api.environment["DWAVE_API_ENDPOINT"], token=TOKEN) as sampler:
        yield sampler


def test_no_token_fails_at_once_with_both_remedies(api, monkeypatch):
    monkeypatch.delenv("DWAVE_API_TOKEN")
    with pytest.raises(ValueError, match='No D-Wave API token.*dwave setup.*sampler="neal"'):
        run()
    assert api.n_requests == 0


def test_a_bad_token_is_not_retried_and_leaks_no_thread(api, monkeypatch):
    monkeypatch.setenv("DWAVE_API_TOKEN", "wrong-token")
    with pytest.raises(ValueError, match="did not accept the API token") as caught:
        run()
    assert "wrong-token" not in str(caught.value)
    assert api.n_requests == 1
    assert not client_threads()


def test_oceans_config_file_is_used(api, monkeypatch, tmp_path):
    monkeypatch.delenv("DWAVE_API_TOKEN")
    (tmp_path / "dwave.conf").write_text(f"[defaults]\ntoken = {TOKEN}\n")
    monkeypatch.setenv("DWAVE_CONFIG_FILE", str(tmp_path / "dwave.conf"))
    assert run()["qpu_seconds"] == pytest.approx(api.qpu_seconds)
    assert not client_threads()


def test_an_unknown_solver_is_an_error(api):
    with pytest.raises(exceptions.SolverNotFoundError):
        AnnealerSampler("dwave:Other_QPU").moments(ISING)
    assert not client_threads()


def test_passing_failures_are_retried_and_cost_nothing(api):
    api.faults = [429, 503, None, "The solver is offline."]
    figures = run()
    assert figures["n_retries"] == 3
    assert figures["qpu_seconds"] == pytest.approx(api.qpu_seconds)


@pytest.mark.parametrize(
    "fault", [(500, "Oops"), (429, "Slow down"), "Internal SAPI Error (reference # - 0366)."]
)
def test_a_passing_failure_of_one_problem_is_retried(api, fault):
    api.faults = [fault]
    figures = run()
    assert figures["n_retries"] == 1
    assert figures["qpu_seconds"] == pytest.approx(api.qpu_seconds)


def test_a_lost_answer_is_fetched_again_and_paid_for_once(api):
    api.answer_faults = [502, 429]
    figures = run()
    assert figures["n_retries"] == 2
    assert len(api.submitted) == figures["n_jobs"]
    assert figures["qpu_seconds"] == pytest.approx(api.qpu_seconds)


def test_an_answer_that_stays_lost_is_never_submitted_again(api):
    api.answer_faults = [502] * 20
    with pytest.raises(exceptions.SolverError, match="502"):
        run()
    assert len(api.submitted) == 1
    assert not client_threads()


@pytest.mark.parametrize("is_own", [False, True])
def test_a_new_working_graph_gets_a_new_embedding(api, live, is_own):
    batch, problems = ISING.to_batch(), free_problems(1, 3)
    sampler = AnnealerSampler(live if is_own else "dwave", 1000, polish=False)
    with sampler.open(np.random.default_rng(0), training=True) as context:
        context.moments(batch, problems)
        api.set_graph("02def", chip_properties("pegasus", 4, 0.1))
        api.beta = 8.0
        z, zz, x = context.moments(batch, problems)
        figures = context.diagnostics()
    assert_moments_within_noise((z[0], batch.graph.to_dense(zz[0]), x[0]), ISING, None, 1000)
    assert figures["effective_beta"] == pytest.approx(8.0, rel=0.05)
    assert figures["qpu_seconds"] == pytest.approx(api.qpu_seconds)


@pytest.mark.parametrize("status", [429, 503])
def test_retries_are_bounded(api, status):
    api.faults = [status] * 20
    with pytest.raises(exceptions.SolverError, match=str(status)):
        run()
    assert len(api.faults) == 20 - 1 - len(cloud.RETRY_PAUSES)
    assert not client_threads()


@pytest.mark.parametrize(
    "fault", ["Not enough quota.", 400, 401, (400, "Bad h"), (403, "No quota")]
)
def test_a_rejected_problem_is_not_retried(api, fault):
    api.faults = [fault, fault]
    with pytest.raises(exceptions.SolverError):
        run()
    assert api.faults == [fault]


def test_a_stalled_job_times_out_and_is_cancelled(api):
    api.stalled = True
    with pytest.raises(TimeoutError, match="timeout=1"):
        run(timeout=1)
    assert api.cancelled == list(api.jobs)
    for thread in client_threads():
        thread.join(10)
    assert not client_threads()


def test_the_budget_is_never_passed(api):
    sampler = AnnealerSampler("dwave", max_qpu_seconds=0.4)
    with sampler.open(np.random.default_rng(0), training=True) as context:
        with pytest.raises(BudgetExhausted, match="max_qpu_seconds=0.4"):
            for _ in range(100):
                context.moments(ISING.to_batch(), free_problems(1, 3))
        assert context.diagnostics()["qpu_seconds"] == pytest.approx(api.qpu_seconds)
    assert 0.38 < api.qpu_seconds <= 0.4


def test_a_budget_of_zero_submits_nothing(api):
    with pytest.raises(BudgetExhausted):
        run(max_qpu_seconds=0)
    assert not api.submitted


def test_a_bad_solver_parameter_closes_the_client(api):
    with pytest.raises(ValueError, match="anealing_time"):
        run(annealer_params={"anealing_time": 5})
    assert not client_threads()


def test_the_token_reaches_no_log(api, caplog):
    with caplog.at_level(1), caplog.at_level(1, logger="dwave.cloud"):
        run()
    assert any(
        record.levelno == logging.DEBUG and "token" in record.message for record in caplog.records
    )
    assert TOKEN not in caplog.text


@pytest.mark.parametrize("wrap", [lambda sampler: sampler, EmbeddingComposite])
def test_a_live_sampler_is_shared_by_clones_and_left_out_of_pickles(api, live, wrap):
    sampler = AnnealerSampler(wrap(live), 2000, polish=False)
    assert clone(sampler).annealer is copy.deepcopy(sampler).annealer is sampler.annealer
    found, figures = moments_and_diagnostics(clone(sampler), ISING)
    assert_moments_within_noise(found, ISING, None, 2000)
    assert figures["qpu_seconds"] == pytest.approx(api.qpu_seconds)

    stored = pickle.dumps(sampler)
    assert TOKEN.encode() not in stored
    assert TOKEN not in repr(sampler) + sampler._repr_html_()
    restored = pickle.loads(stored)
    assert restored.annealer.startswith(f"dwave:{SOLVER_NAME}?")
    for still_working in (restored, sampler):
        assert still_working.sample(ISING, 3).shape == (3, 3)


def pickled(api, **config):
    with DWaveSampler(**config) as qpu:
        stored = pickle.dumps(AnnealerSampler(qpu))
    assert api.token.encode() not in stored
    return pickle.loads(stored)


def test_a_pickle_keeps_its_endpoint(start_api):
    chosen, default = start_api(size=3), start_api(size=3)
    pickled(chosen, endpoint=chosen.environment["DWAVE_API_ENDPOINT"]).sample(ONE_QUBIT)
    assert chosen.submitted and not default.n_requests


def test_a_pickle_keeps_its_profile_and_region(start_api, monkeypatch, tmp_path):
    apis = {name: start_api(size=3, token=f"token-of-{name}") for name in ("default", "chosen")}
    sections = (
        f"[{name}]\ntoken = {api.token}\nendpoint = {api.environment['DWAVE_API_ENDPOINT']}\n"
        f"region = {name}-1\n"
        for name, api in apis.items()
    )
    (tmp_path / "dwave.conf").write_text("".join(sections))
    monkeypatch.setenv("DWAVE_CONFIG_FILE", str(tmp_path / "dwave.conf"))
    monkeypatch.delenv("DWAVE_API_TOKEN")
    monkeypatch.delenv("DWAVE_API_ENDPOINT")
    restored = pickled(apis["chosen"], profile="chosen")
    assert "region=chosen-1" in restored.annealer
    restored.sample(ONE_QUBIT)
    assert apis["chosen"].submitted and not apis["default"].n_requests


def test_a_pickle_refuses_another_account_before_any_request(start_api):
    chosen, default = start_api(size=3, token="another-token"), start_api(size=3)
    restored = pickled(
        chosen, endpoint=chosen.environment["DWAVE_API_ENDPOINT"], token=chosen.token
    )
    chosen.n_requests = 0
    with pytest.raises(ValueError, match='another D-Wave account.*annealer="dwave"'):
        restored.sample(ONE_QUBIT)
    assert chosen.n_requests == default.n_requests == 0


def test_a_pickle_tells_of_a_new_working_graph(start_api):
    api = start_api(size=3)
    restored = pickled(api)
    api.set_graph("02def", chip_properties("pegasus", 3, 0.1))
    with pytest.warns(UserWarning, match="from 01abc to 02def"):
        assert restored.sample(ONE_QUBIT).shape == (1, 1)


def test_a_sampler_with_failover_is_retried_too(api, live):
    live.failover, api.faults = True, [503]
    figures = moments_and_diagnostics(AnnealerSampler(live, 100), ISING)[1]
    assert figures["n_retries"] == 1
    assert figures["qpu_seconds"] == pytest.approx(api.qpu_seconds)


def test_oceans_own_mock_runs_under_the_budget():
    mock = MockDWaveSampler(topology_type="pegasus", parameter_warnings=False)
    with pytest.raises(RuntimeError, match="optimiser"):  # it is steepest descent
        AnnealerSampler(mock).moments(ISING)
    regardless = AnnealerSampler(mock, 10, max_error=None)
    assert moments_and_diagnostics(regardless, oracle.random_ising(3, 1, 0))[1]["qpu_seconds"] > 0
    with pytest.raises(BudgetExhausted):
        AnnealerSampler(mock, max_qpu_seconds=0.01).moments(ISING)


def test_tests_see_no_config_file_of_the_developers(tmp_path, monkeypatch):
    (tmp_path / "dwave.conf").write_text("[defaults]\ntoken = the-developers-own\n")
    monkeypatch.chdir(tmp_path)
    assert "token" not in load_config()
    assert not [name for name in os.environ if name.lower().endswith("_proxy")]


def test_the_network_guard_passes_only_loopback():
    # The hook is called as a plain function: no socket is opened.
    refuse_remote_hosts("socket.connect", (None, ("127.0.0.1", 80)))
    with pytest.raises(PermissionError):
        refuse_remote_hosts("socket.connect", (None, ("192.0.2.1", 80)))
    with pytest.raises(PermissionError):
        refuse_remote_hosts("socket.getaddrinfo", ("host.invalid", 80))
