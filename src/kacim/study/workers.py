"""A process for each device of this machine: each with runs of its own, or all as the ranks of one run."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import cloudpickle

from kacim.config.arms import Run
from kacim.plumbing.errors import UserError
from kacim.plumbing.process import keep_freed_memory
from kacim.results.records import RunRecord
from kacim.study.display import StudyDisplay
from kacim.study.signals import Stopped

if TYPE_CHECKING:
    from kacim.study.executor import Executor

log = logging.getLogger("kacim")


@dataclass
class _Worker:
    process: BaseProcess
    connection: Connection
    run: Run | None = None

    def send(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` says what became of it
            self.connection.send(message)

    def receive(self) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
        if self.process.exitcode in (-signal.SIGTERM, -getattr(signal, "SIGUSR1", signal.SIGTERM)):
            raise Stopped(signal.SIGTERM)
        hint = ", as when memory runs out" if self.process.exitcode == -9 else ""
        raise ChildProcessError(f"The process for {self.run} ended with {self.process.exitcode}{hint}")


def run_on_devices(executor: "Executor", runs: Sequence[Run], display: StudyDisplay) -> None:
    """Whoever is free takes the next run: a single worker, or under DDP all of them together."""
    from lightning_fabric.plugins.environments.lightning import find_free_network_port

    hardware, context, queue = executor.workspace.hardware, multiprocessing.get_context("spawn"), iter(runs)
    port = find_free_network_port() if hardware.ddp else None
    workers: list[_Worker] = []

    def hand_out(team: list[_Worker]) -> None:
        run = next(queue, None)
        for member in team:
            member.run = run
            member.send(run)

    try:
        for _ in range(hardware.devices if hardware.ddp else min(hardware.devices, len(runs))):
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs,))
            process.start()
            workers.append(_Worker(process, ours))
            theirs.close()
        for index, worker in enumerate(workers):
            worker.send((index, port))
        for worker in workers:
            worker.send(cloudpickle.dumps(executor))  # users' callbacks come from lambdas
        teams = [workers] if hardware.ddp else [[worker] for worker in workers]
        for team in teams:
            hand_out(team)
        while busy := {worker.connection: (worker, team) for team in teams for worker in team if worker.run}:
            worker, team = busy[wait(busy)[0]]  # type: ignore[index]
            message = worker.receive()
            if isinstance(message, Exception):
                raise message
            if worker is not team[0] or worker.run is None:
                continue
            if isinstance(message, logging.LogRecord):
                log.handle(message)
            elif isinstance(message, RunRecord):
                display.finish(message)
                hand_out(team)
            else:
                display.advance(worker.run, message)
    finally:
        for worker in workers:
            worker.process.kill()  # safe at any moment: every file appears atomically
            worker.process.join()


def _work(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process; the parent answers for all
    threading.Thread(target=_end_with_parent, daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # data loaders may fork again
    log.addHandler(QueueHandler(SimpleNamespace(put_nowait=connection.send)))
    log.setLevel(logging.INFO)
    log.propagate = False
    keep_freed_memory()
    from kacim.training.cluster import process_group

    try:
        index, port = connection.recv()
        executor = cloudpickle.loads(connection.recv())
        hardware = executor.workspace.hardware.for_worker(index, port)
        executor = replace(executor, workspace=replace(executor.workspace, hardware=hardware))
        with process_group(hardware.cluster, hardware.accelerator):
            while run := connection.recv():
                connection.send(executor(run, connection.send))
    except (UserError, OSError) as error:
        connection.send(error)


def _end_with_parent() -> None:
    """A parent that was killed can't stop its workers, and they would hold their GPUs."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
