import json
import logging
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from substitch.core.errors import InputError, Problem
from substitch.core.progress import start_task
from substitch.jobs import executor
from substitch.jobs.job import Job
from substitch.jobs.queue import JobQueue, ObsoleteJobError

VIDEO = "a" * 64
logger = logging.getLogger("substitch.test")


def wait_until(predicate, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"timed out after {timeout_s} s"
        time.sleep(0.02)
    return result


def run_job(queue, kind):
    job = queue.submit(kind)
    wait_until(lambda: not job.is_active)
    return job


def is_running(pid):
    result = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, check=False)
    return result.stdout.strip()[:1] not in (b"", b"Z")


def read_pids(path):
    return [int(pid) for pid in wait_until(lambda: path.exists() and path.read_text()).split()]


def write_pid(path):
    path.write_text(str(os.getpid()))


def block_with_child(path):
    with subprocess.Popen(["sleep", "200"]) as child:
        path.write_text(f"{os.getpid()} {child.pid}")


def raise_error(error):
    raise error


def report_progress(release_path):
    logger.info("About a minute.")
    logger.warning("Few labels.")
    with start_task("Training", 4) as advance, start_task("Nested", 2) as advance_nested:
        time.sleep(0.3)
        advance_nested(1)
        advance(1)
        wait_until(release_path.exists)


def run_nested_executor(paths):
    executor.get_worker_environments = lambda **_: [{}, {}]
    with executor.open_executor(is_single_threaded=True, gpus=[]) as run:
        run("Training", [Job(path.name, partial(block_with_child, path)) for path in paths])


@pytest.fixture
def queue_factory(tmp_path, monkeypatch):
    """Starts a queue with one lane, whose `resolve` calls the resolver named by the job's kind."""
    monkeypatch.chdir(tmp_path)  # workers could not import this module from the current directory
    queues = []

    def start_queue(resolvers=None, **functions):
        resolvers = {kind: (lambda f=f: f) for kind, f in functions.items()} | (resolvers or {})
        queue = JobQueue(tmp_path / "jobs", [list(resolvers)], lambda kind, _: resolvers[kind]())
        queue.start()
        queues.append(queue)
        return queue

    yield start_queue
    for queue in queues:
        queue.stop()


def test_an_exception_or_crash_fails_only_its_job(queue_factory, caplog):
    input_error = InputError.from_problems([Problem("First."), Problem("Second.")])
    unexpected = {
        "bug": partial(int, "ten"),
        "exit": partial(sys.exit, 3),
        "crash": partial(signal.raise_signal, signal.SIGKILL),
    }
    queue = queue_factory(
        invalid=partial(raise_error, input_error),
        disk=partial(raise_error, OSError("No space")),
        valid=int,
        **unexpected,
    )
    assert run_job(queue, "invalid").problems == ("First.", "Second.")
    assert run_job(queue, "disk").problems == ("No space",)
    for kind in unexpected:
        job = run_job(queue, kind)
        assert job.state == "failed"
        assert "ended unexpectedly" in job.problems[0]
        assert run_job(queue, "valid").state == "done"
    assert "ValueError" in caplog.text


def test_progress_and_log_messages_reach_the_record(queue_factory, tmp_path):
    job = queue_factory(train=partial(report_progress, tmp_path / "release")).submit("train")
    wait_until(lambda: job.progress)
    assert (job.state, job.description, job.progress) == ("running", "Training", 0.25)
    assert (job.status_message, job.warnings) == ("About a minute.", ["Few labels."])
    (tmp_path / "release").touch()
    wait_until(lambda: job.state == "done")


def test_cancel_kills_nested_workers_and_their_children(queue_factory, tmp_path):
    paths = [tmp_path / "first", tmp_path / "second"]
    queue = queue_factory(train=partial(run_nested_executor, paths), check=int)
    queue.submit("train")
    pids = [pid for path in paths for pid in read_pids(path)]
    queue.cancel("train")
    wait_until(lambda: not any(map(is_running, pids)), timeout_s=5)
    assert queue.get_job("train") is None
    assert not (tmp_path / "jobs" / "train.json").exists()
    assert run_job(queue, "check").state == "done"


def test_an_unfinished_job_resumes_after_a_restart(queue_factory, tmp_path):
    queue = queue_factory(assess=partial(block_with_child, tmp_path / "pids"))
    job = queue.submit("assess", f"{VIDEO}-1500-end", bulk=True)
    pids = read_pids(tmp_path / "pids")
    queue.stop()
    wait_until(lambda: not any(map(is_running, pids)), timeout_s=5)
    path = tmp_path / "jobs" / f"assess-{VIDEO}-1500-end.json"
    assert json.loads(path.read_text()) == {
        "format_version": 1,
        "kind": "assess",
        "video": job.video,
        "bulk": True,
        "changed": job.changed,
        "state": "waiting",
        "warnings": [],
        "problems": [],
    }
    queue = queue_factory(assess=(tmp_path / "resumed").touch)
    wait_until(lambda: not path.exists())
    assert (tmp_path / "resumed").exists()
    assert queue.list_jobs() == []


def test_resolve_can_defer_drop_or_fail_without_blocking_the_lane(queue_factory, caplog):
    functions = {}
    resolvers = {
        "deferred": lambda: functions.get("deferred"),
        "obsolete": partial(raise_error, ObsoleteJobError()),
        "broken": partial(raise_error, KeyError("model")),
    }
    queue = queue_factory(resolvers, valid=int)
    deferred, _, broken = map(queue.submit, resolvers)
    assert run_job(queue, "valid").state == "done"
    assert (deferred.state, queue.get_job("obsolete"), broken.state) == ("waiting", None, "waiting")
    assert "KeyError" in caplog.text
    functions["deferred"] = int
    wait_until(lambda: deferred.state == "done")


def test_bulk_jobs_run_last_unless_submitted_again(tmp_path):
    queue = JobQueue(tmp_path, [["a", "b"]], lambda *_: None)
    first, second = queue.submit("a", bulk=True), queue.submit("b")
    assert queue.list_jobs() == [second, first]
    assert queue.submit("a") is first
    assert queue.list_jobs() == [first, second]


@pytest.mark.parametrize("cause", ["timeout", "signal"])
def test_an_idle_worker_that_exits_is_replaced(queue_factory, tmp_path, monkeypatch, cause):
    if cause == "timeout":
        monkeypatch.setattr("substitch.jobs.queue._IDLE_TIMEOUT_S", 0.5)
    queue = queue_factory(check=partial(write_pid, tmp_path / "pid"))
    run_job(queue, "check")
    [pid] = read_pids(tmp_path / "pid")
    if cause == "signal":
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(pid))
    time.sleep(0.5)
    assert run_job(queue, "check").state == "done"


def test_workers_ignore_the_current_directory_and_exit_with_their_parent(tmp_path):
    for module in ("joblib", "multiprocessing", "pytest"):
        (tmp_path / f"{module}.py").write_text("open('imported', 'w')")
    script = f"""
import functools, pathlib, sys, time
sys.path[0] = {str(Path(__file__).parents[2])!r}
from tests.jobs.test_queue import JobQueue, block_with_child
import joblib
sys.path.insert(0, "")
function = functools.partial(block_with_child, pathlib.Path("pids"))
queue = JobQueue(pathlib.Path("jobs"), [["train"]], lambda *_: function)
queue.start()
queue.submit("train")
time.sleep(200)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as parent:
        try:
            pids = read_pids(tmp_path / "pids")
        finally:
            parent.kill()
    wait_until(lambda: not any(map(is_running, pids)), timeout_s=10)
    assert not (tmp_path / "imported").exists()


def test_an_ended_job_is_forgotten_once_its_file_is_deleted(queue_factory, tmp_path):
    queue = queue_factory(invalid=partial(raise_error, InputError("S02 has no level.")))
    job = run_job(queue, "invalid")
    assert queue.list_jobs() == [job]
    (tmp_path / "jobs/invalid.json").unlink()
    assert queue.get_job("invalid") is None
    assert queue.list_jobs() == []
