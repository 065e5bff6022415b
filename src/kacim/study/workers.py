"""A process for each device of this machine: each with runs of its own, or all as the ranks of one run.

The parent sends a worker the executor, and then one run at a time, or None when there are no more.
The worker says when it is ready. Then it sends shares of progress, and at the end of each run its record. It may send
a log record or an error at any time. The parent itself never uses a device.
"""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import cloudpickle

from kacim.config.arms import Run
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import keep_freed_memory
from kacim.plumbing.progress import bars
from kacim.results.records import RunRecord
from kacim.study.signals import Stopped

# A worker imports this module before it can ignore Ctrl-C or watch its parent, so nothing up here may load torch.
if TYPE_CHECKING:
    from kacim.study.display import StudyDisplay
    from kacim.study.executor import Executor

log = logging.getLogger("kacim")

# A process that a signal has ended has minus that signal's number as its exit code.
_TOLD_TO_STOP = [-getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]
_KILLED = -9
_READY = "ready"


@dataclass(eq=False)
class _Worker:
    """The parent's end of one worker."""

    process: BaseProcess
    connection: Connection
    run: Run | None = None  # the one that it is doing

    @classmethod
    def start(cls, index: int, port: int | None) -> Self:
        """Start the worker for device `index`. Under DDP, the ranks meet at `port`."""
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        parent_end, worker_end = context.Pipe()
        process = context.Process(target=_work, args=(worker_end, index, port))
        process.start()
        worker_end.close()
        return cls(process, parent_end)

    def send(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` says what became of the worker
            self.connection.send(message)

    def receive(self) -> Any:
        """Return the worker's next message. Raise the error that it sends, or one that says how it ended."""
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            raise self._cause_of_its_end() from None
        if isinstance(message, Exception):
            raise message
        return message

    def _cause_of_its_end(self) -> BaseException:
        self.process.join()
        exit_code = self.process.exitcode
        if exit_code in _TOLD_TO_STOP:
            return Stopped(signal.SIGTERM)
        hint = ", as when memory runs out" if exit_code == _KILLED else ""
        name = f"The process for {self.run}" if self.run else "A worker's process"
        return ChildProcessError(f"{name} ended with {exit_code}{hint}")


_Team = list[_Worker]  # the workers that share a run. The first speaks for all.


def run_on_devices(executor: "Executor", runs: Sequence[Run]) -> None:
    """Do the runs in workers. Whoever is free takes the next: a single worker, or under DDP all of them together."""
    from lightning_fabric.plugins.environments.lightning import find_free_network_port

    from kacim.study.display import StudyDisplay

    hardware = executor.workspace.hardware
    worker_count = hardware.devices if hardware.ddp else min(hardware.devices, len(runs))
    port = find_free_network_port() if hardware.ddp else None
    pickled_executor = cloudpickle.dumps(executor)  # users' callbacks come from lambdas, which pickle refuses
    workers: list[_Worker] = []
    try:
        for index in range(worker_count):
            workers.append(_Worker.start(index, port))
        for worker in workers:  # only now, since sending waits until a worker reads
            worker.send(pickled_executor)
        teams = [workers] if hardware.ddp else [[worker] for worker in workers]
        _wait_until_ready(workers)  # a worker may show a bar of its own until then
        with bars() as study_bars:
            _keep_busy(teams, iter(runs), StudyDisplay(study_bars, len(runs)))
    finally:
        for worker in workers:
            worker.process.kill()  # safe at any moment: every file appears atomically
            worker.process.join()


def _wait_until_ready(workers: Sequence[_Worker]) -> None:
    starting = list(workers)
    while starting:
        worker = _next_to_report(starting)
        message = worker.receive()
        if message == _READY:
            starting.remove(worker)
        else:
            log.handle(message)


def _keep_busy(teams: Sequence[_Team], waiting_runs: Iterator[Run], display: "StudyDisplay") -> None:
    """Hand out the runs, and show what the workers report, until all runs are done."""
    for team in teams:
        _hand_out(team, next(waiting_runs, None))
    team_of = {worker: team for team in teams for worker in team}
    while busy_workers := [worker for worker in team_of if worker.run is not None]:
        worker = _next_to_report(busy_workers)
        team = team_of[worker]
        message = worker.receive()
        if worker is not team[0] or worker.run is None:
            continue
        if isinstance(message, logging.LogRecord):
            log.handle(message)
        elif isinstance(message, RunRecord):
            display.finish(message)
            _hand_out(team, next(waiting_runs, None))
        else:
            display.advance(worker.run, message)


def _hand_out(team: _Team, run: Run | None) -> None:
    for worker in team:
        worker.run = run
        worker.send(run)


def _next_to_report(workers: Sequence[_Worker]) -> _Worker:
    """Wait until one of the workers has a message, or has ended, and return it."""
    senders: dict[Any, _Worker] = {worker.connection: worker for worker in workers}
    ready_connections = wait(senders)
    return senders[ready_connections[0]]


def _work(connection: Connection, index: int, port: int | None) -> None:
    """Do the runs that the parent sends. This is a worker's whole life."""
    _set_up_process(connection)
    from kacim.training.cluster import process_group
    from kacim.training.trainer import quick_collections

    try:
        executor: Executor = cloudpickle.loads(connection.recv())
        hardware = executor.workspace.hardware.for_worker(index, port)
        executor = replace(executor, workspace=replace(executor.workspace, hardware=hardware))
        executor.prepare()
        connection.send(_READY)
        with process_group(hardware.cluster, hardware.accelerator), quick_collections():
            while run := connection.recv():
                record = executor(run, on_progress=connection.send)
                connection.send(record)
    except (UserError, OSError) as error:
        connection.send(error)


def _set_up_process(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process; the parent answers for all
    threading.Thread(target=_end_with_parent, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # back to the platform's own, so that data loaders may fork
    queue_to_parent = SimpleNamespace(put_nowait=connection.send)
    log.addHandler(QueueHandler(queue_to_parent))
    log.setLevel(logging.INFO)
    log.propagate = False
    keep_freed_memory()


def _end_with_parent() -> None:
    """End this process when its parent ends. One that was killed can't stop its workers, which would hold GPUs."""
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
