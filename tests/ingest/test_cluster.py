import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import pyindex
from tests.subjects import run_python, shot, write_corpus

PROBES = [shot(subject, 99) for subject in range(0, 70, 5)]


def assert_alike(index, other):
    assert [(s.key, s.identity) for s in index.samples()] == [
        (s.key, s.identity) for s in other.samples()
    ]
    assert index.info().model == other.info().model
    assert index.identify_many(PROBES) == other.identify_many(PROBES)


def test_any_executor_gives_the_index_of_a_local_build(corpus, tmp_path):
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pyindex.build(corpus, tmp_path / "a.db", executor=pool) as remote,
        pyindex.build(corpus, tmp_path / "b.db") as local,
    ):
        assert_alike(remote, local)


def test_a_dask_cluster_builds_into_postgresql_and_survives_a_lost_worker(postgres, tmp_path):
    corpus, url = write_corpus(tmp_path / "corpus", 60, 20), postgres.new_database()
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common = [*loopback, "--scheduler-file", tmp_path / "scheduler.json"]
    with ExitStack() as stack:

        def start(*arguments, **options):
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-m", *arguments], **options)
            )
            stack.callback(process.kill)
            return process

        quiet = {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
        start("dask", "scheduler", "--port", "0", *common, **quiet)
        for _ in range(2):
            start("dask", "worker", "--no-nanny", "--nthreads", "1", *common, **quiet)
        code = """
            import distributed, signal, time
            with distributed.Client(scheduler_file=sys.argv[1]) as client:
                client.wait_for_workers(2, 60)
                pids = client.run(os.getpid)
                command = [sys.executable, "-m", "pyindex", "build", *sys.argv[2:]]
                build = subprocess.Popen([*command, "--scheduler", client.scheduler.address])
                while not (busy := [w for w, tasks in client.processing().items() if tasks]):
                    assert build.poll() is None
                    time.sleep(0.01)
                os.kill(pids[busy[0]], signal.SIGKILL)
                print(build.wait(), len(client.nthreads()))
        """
        output = run_python(code, tmp_path / "scheduler.json", corpus, url, "--features", "object")
    assert output.splitlines()[-1] == "0 1"
    with (
        pyindex.open(url) as remote,
        pyindex.build(corpus, tmp_path / "b.db", features="object") as local,
    ):
        assert_alike(remote, local)
