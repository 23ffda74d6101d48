"""Builders and judges on a Ray cluster: builds are CPU tasks, and each GPU has an actor with a local sandbox.

Only the controller writes to the database, so work that a lost node takes with it is simply done again.
"""

import contextlib
import importlib.util
import itertools
import logging
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

from warpsmith.compiler.places import source_places
from warpsmith.compiler.sass import Listing
from warpsmith.compiler.spec import Built, Spec, Way
from warpsmith.errors import InfraError, SetupError
from warpsmith.host import cancellation
from warpsmith.host.options import Options, default_root
from warpsmith.judge.requests import Answer, R, Request
from warpsmith.sandbox.compiling import BuildReport, build_one, machine_code
from warpsmith.sandbox.dispatch import Dispatcher, Fit, Recent
from warpsmith.sandbox.station import Station, StationFacts, Terms, build_to_ship, returning_errors, with_compiler

try:
    import ray
except ImportError:
    raise SetupError("--ray needs Ray: pip install 'ray[client]' (the `ray` extra)") from None

START_SECONDS = 120
_POLL_SECONDS, _REPLACE_SECONDS, _CLOSE_SECONDS = 0.2, 1.0, 30.0
_TRIES = 5
# With two for each judge, the next request has arrived by the time one is answered.
_SEATS_PER_JUDGE = 2
_REMEMBERED_TASKS = 4096

T = TypeVar("T")


@dataclass(eq=False)
class _Post:
    """A station on a node. `opening` is the reference to its facts."""

    node: str
    actor: Any
    opening: Any
    tasks: Recent = field(default_factory=partial(Recent, _REMEMBERED_TASKS))


@dataclass(eq=False)
class _Seat:
    post: _Post

    @property
    def tasks(self) -> Recent:
        return self.post.tasks


def _unwrapped(reference: Any) -> Any:
    answer = ray.get(reference)
    if isinstance(answer, Exception):
        raise answer
    return answer


def _is_ready(reference: Any, timeout: float) -> bool:
    return bool(ray.wait([reference], timeout=timeout)[0])


def _places(kind: str) -> Counter[str]:
    """How many stations each node has room for."""
    resources = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    room = {node: has.get("GPU", 0) if kind == "cuda" else "CPU" in has for node, has in resources.items()}
    return +Counter({node: int(count) for node, count in room.items()})


class RayBackend:
    """It keeps as many stations as were free at the start. `release` is called when it closes."""

    def __init__(self, device: str | None, options: Options, release: Callable[[], None]) -> None:
        if device not in (None, "cuda", "cpu"):
            raise SetupError("with --ray, --device is cuda or cpu; Ray chooses the GPUs")
        self.kind = device or ("cuda" if _places("cuda") else "cpu")
        self._terms, self._release = Terms(options, options.cache == default_root()), release
        self._dispatcher, self._tickets = Dispatcher[_Seat](self._fit), itertools.count()
        self._posts: list[_Post] = []
        self._unfit: set[str] = set()  # nodes that cannot judge, or have another model of device
        self._lock, self._closed, self._calls = threading.Condition(), threading.Event(), 0
        self._replaced = self._lost = 0.0
        places = list(_places(self.kind).elements())
        # A trainer may hold some of the GPUs, and a station that waits for one of those would never open.
        free = int(ray.available_resources().get("GPU", 0)) if self.kind == "cuda" else len(places)
        self._starting = [self._start(node) for node in places]
        try:
            self._facts = self._first_facts(free)
            self._admit(len(self._starting))
        finally:
            self._stop_starting()
        self._wanted = len(self._posts)
        self.device, self.torch = self._facts.device, self._facts.torch
        self._build: Any = ray.remote(num_cpus=1, max_retries=5)(returning_errors)
        self.width = int(ray.cluster_resources().get("CPU", 1)) + len(self._dispatcher.seats)

    def _start(self, node: str) -> _Post:
        actor: Any = ray.remote(Station)
        station = actor.options(
            max_concurrency=2 * _SEATS_PER_JUDGE * max(4, self._terms.options.judges),  # half are for cancelling
            num_cpus=0,
            num_gpus=int(self.kind == "cuda"),
            scheduling_strategy=ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, False),
        ).remote()
        return _Post(node, station, station.open.remote(self.kind, self._terms))

    def _first_facts(self, free: int) -> StationFacts:
        """Wait for this many stations. Any that cannot judge is an error, since the user can still mend it now."""
        opening = [post.opening for post in self._starting]
        expected = min(len(opening), max(1, free))
        ready = ray.wait(opening, num_returns=expected, timeout=START_SECONDS)[0] if opening else []
        if not ready:
            raise SetupError(f"the Ray cluster has no free {'GPU' if self.kind == 'cuda' else 'CPU'}")
        facts: list[StationFacts] = [_unwrapped(reference) for reference in ready]
        return facts[0]

    def _admit(self, wanted: int) -> None:
        """Take in the stations that have opened. Timings from different models of device cannot be ranked together."""
        for post in [post for post in self._starting if _is_ready(post.opening, 0)][: wanted - len(self._posts)]:
            self._starting.remove(post)
            try:
                facts = ray.get(post.opening)
            except ray.exceptions.RayError:
                continue
            if isinstance(facts, StationFacts) and facts.device == self._facts.device:
                self._posts.append(post)
                self._dispatcher.add(_Seat(post) for _ in range(_SEATS_PER_JUDGE * facts.judges))
            else:
                self._unfit.add(post.node)
                ray.kill(post.actor)

    def _stop_starting(self) -> None:
        while self._starting:
            ray.kill(self._starting.pop().actor)

    def _lose(self, post: _Post) -> None:
        with self._lock:
            if post in self._posts:
                self._posts.remove(post)
                self._dispatcher.remove(lambda seat: seat.post is post)
                self._lost = time.monotonic()
                ray.kill(post.actor)

    def _replace_lost(self) -> None:
        """Ask for a station wherever there is room, and keep the first to open."""
        with self._lock:
            is_due = time.monotonic() - self._replaced > _REPLACE_SECONDS and not self._closed.is_set()
            if len(self._posts) < self._wanted and is_due:
                self._replaced = time.monotonic()
                self._admit(self._wanted)
                if len(self._posts) == self._wanted:
                    self._stop_starting()
                else:
                    vacant = _places(self.kind) - Counter(post.node for post in (*self._posts, *self._starting))
                    self._starting += [self._start(node) for node in vacant.elements() if node not in self._unfit]
            if not self._posts and time.monotonic() - self._lost > START_SECONDS:
                raise InfraError("the cluster has lost every node that could judge")

    def _fit(self, seat: _Seat, task: str) -> Fit:
        """The station that has the task's baselines, or else the least busy."""
        return task in seat.tasks, sum(other.post is seat.post for other in self._dispatcher.free)

    def prepare(self, jobs: int, say: Callable[[str], None]) -> None:
        say(f"Judging on {len(self._posts)} x {self.device}. A node's first build takes about half a minute more.")

    @contextlib.contextmanager
    def _call(self) -> Iterator[None]:
        """`close` waits for these. Ray would start a cluster of its own for a call that came after its shutdown."""
        with self._lock:
            self._calls += 1
        try:
            with cancellation.under(self._closed.is_set):
                cancellation.check()
                yield
        finally:
            with self._lock:
                self._calls -= 1
                self._lock.notify_all()

    def _on_any_node(self, work: Callable[..., T], *args: Any) -> T:
        """`work` takes that node's compiler first."""
        with self._call():
            reference = self._build.remote(with_compiler, self._terms, work, *args)
            try:
                while not _is_ready(reference, _POLL_SECONDS):
                    cancellation.check()
                return cast(T, _unwrapped(reference))
            except cancellation.Cancelled:
                ray.cancel(reference, force=True)  # Ray's worker is killed, and compilers end with their parent
                raise
            except ray.exceptions.RayError as error:
                raise InfraError(f"the cluster lost the build: {str(error).splitlines()[0]}") from None

    def build(self, spec: Spec, source: str, way: Way) -> Built:
        return self._on_any_node(build_to_ship, spec, source, self._facts.arch, way)

    def compile(self, source: str) -> BuildReport:
        return self._on_any_node(build_one, source, self._facts.arch)

    def disassemble(self, source: str) -> list[Listing]:
        return self._on_any_node(machine_code, source, self._facts.arch)

    def source_places(self, spec: Spec, source: str, way: Way, report: str) -> list[str]:
        return self._on_any_node(source_places, spec, source, self._facts.arch, way, report)

    def _ask_at(self, post: _Post, request: Request[R]) -> Answer[R]:
        ticket = next(self._tickets)
        reference = post.actor.ask.remote(request, ticket)
        while not _is_ready(reference, _POLL_SECONDS):
            if cancellation.current()():
                post.actor.cancel.remote(ticket)
        return cast(Answer[R], _unwrapped(reference))

    def ask(self, request: Request[R]) -> Answer[R]:
        """A verdict's baselines are timed by the judge that times its candidate, so they share a GPU."""
        for _ in range(_TRIES):
            self._replace_lost()
            with self._call(), self._dispatcher.seat(request.family, meanwhile=self._replace_lost) as seat:
                try:
                    return self._ask_at(seat.post, request)
                except ray.exceptions.RayActorError:
                    self._lose(seat.post)
                except ray.exceptions.RayError as error:
                    raise InfraError(f"the cluster lost the verdict: {str(error).splitlines()[0]}") from None
        raise InfraError(f"the cluster lost {_TRIES} judges in a row to this request")

    def close(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
            posts = list(self._posts)
        try:
            if ray.is_initialized():  # a program that connected for itself may have left already
                closing = [post.actor.close.remote() for post in posts]
                if closing:
                    ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
                self._starting += posts
                self._stop_starting()
                with self._lock:
                    self._lock.wait_for(lambda: not self._calls, _CLOSE_SECONDS)
        finally:
            self._release()


class _Link:
    """This process's one connection to Ray. It is ended by its last user, unless the program made it for itself."""

    def __init__(self) -> None:
        self._lock, self._users, self._address = threading.Lock(), 0, ""

    def take(self, address: str) -> None:
        with self._lock:
            if not ray.is_initialized():
                _init(address)
                self._address = address
            elif address not in ("auto", self._address) and (self._address or not _is_connected_to(address)):
                raise SetupError(f"this process is already connected to Ray; say auto in place of {address}")
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._address:
                self._address = ""
                ray.shutdown()


_LINK = _Link()


def _is_connected_to(address: str) -> bool:
    return address.startswith("ray://") or address == ray.get_runtime_context().gcs_address


def _init(address: str) -> None:
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if address != "auto" and not (host and port.isdigit()):
        raise SetupError("--ray takes the address of a running cluster: HOST:PORT, ray://HOST:PORT or auto")
    if address.startswith("ray://") and not importlib.util.find_spec("grpc"):
        raise SetupError("a ray:// address needs Ray's client: pip install 'ray[client]' (the `ray` extra)")
    try:
        if host:  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, OverflowError) as error:
        raise SetupError(f"cannot reach the Ray cluster at {address}: {str(error).splitlines()[0]}") from None


def connect(address: str, device: str | None, options: Options) -> RayBackend:
    """`address` names a running cluster: host:port, ray://host:port or auto."""
    _LINK.take(address)
    with contextlib.ExitStack() as stack:
        stack.callback(_LINK.release)
        backend = RayBackend(device, options, _LINK.release)
        stack.pop_all()
    return backend
