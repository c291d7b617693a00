"""Starts farm's processes as forks of a Python that has already imported what they need.

Imports are most of what a short run costs: torch takes seconds in each helper and worker. A fork is still
a new process, with its own folder, variables and descriptors, and runs the code that farm asked for. But
it is not its caller's child, and has more imported. So tests/cluster, the tutorial, the packaging test and
any test that calls `subprocess` itself start every process anew. All tests do under `pytest --no-forks`.

This file is also the server's script, and so imports nothing else from tests/.
"""

import contextlib
import fcntl
import gc
import importlib
import os
import pickle
import runpy
import select
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

FOLDER_VARIABLE = "FARM_TEST_FORKS"
"""Where the servers listen. Without it, processes start as usual."""

_FOR_COLLECTORS = ("numpy", "yaml", "farm.cli.main", "farm.api.evaluation", "farm.cluster.host.launched")
_FOR_VERIFIERS = ("sb3_contrib", "farm.rollout.runner", "farm.envs.inspection")
_FOR_WORKERS = (*_FOR_VERIFIERS, "numba", "torch._dynamo", "farm.envs.backends.compiled.fused")
_PRELOADS = {"random": _FOR_COLLECTORS, "0": _FOR_WORKERS, "1": _FOR_VERIFIERS}
"""By hash seed, which a fork cannot change. Workers and helpers have 0, and the verifier has 1."""
_READ_AT_START = ("PYTHON", "NPY_", "ATEN_", "NUMBA_CPU", "NUMBA_BOUNDS", "LC_", "LANG", "LD_PRELOAD")
_SETTINGS = "settings.pickle"


@contextlib.contextmanager
def servers():
    """Gives the value for `FOLDER_VARIABLE`. A server imports nothing until it is first asked."""
    from farm.process.python import ONE_THREAD

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # A socket's path is short.
        Path(folder, _SETTINGS).write_bytes(pickle.dumps(_start_settings(os.environ)))
        for hash_seed in _PRELOADS:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{folder}/{hash_seed}")
                listener.listen(64)
                server = subprocess.Popen(
                    [sys.executable, "-P", __file__, str(listener.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    pass_fds=[listener.fileno()],
                    process_group=0,
                    env={**os.environ, **ONE_THREAD, "PYTHONHASHSEED": hash_seed},
                )
            stack.enter_context(server)
        yield folder


def install():
    """Has farm start its helpers, local supervisors and workers with `start`."""
    from farm import helper
    from farm.cluster.host import pool
    from farm.cluster.launchers import local

    for module in (helper, local, pool):
        module.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": start})
    reap_child = pool.WorkerProcess._reap

    def reap(worker, now):
        return worker._process.poll() if isinstance(worker._process, Fork) else reap_child(worker, now)

    pool.WorkerProcess._reap = reap


def start(command, env=None, **options):
    """`subprocess.Popen` for `python -P -c CODE ...` and `python SCRIPT ...`."""
    env = dict(os.environ if env is None else env)
    folder, hash_seed = env.get(FOLDER_VARIABLE), env.get("PYTHONHASHSEED", "random")
    if (
        folder
        and hash_seed in _PRELOADS
        and options.keys() <= {"cwd", "stdin", "stdout", "stderr", "pass_fds", "bufsize", "process_group"}
        and pickle.loads(Path(folder, _SETTINGS).read_bytes()) == _start_settings(env)
    ):
        return Fork(f"{folder}/{hash_seed}", command, env, **options)
    return subprocess.Popen(command, env=env, **options)


def _start_settings(env):
    """The variables that a fork would read too late."""
    return {name: env[name] for name in env if name.startswith(_READ_AT_START) and name != "PYTHONHASHSEED"}


class Fork:
    """As much of `subprocess.Popen` as farm uses. It always leads a process group."""

    def __init__(self, address, command, env, cwd=".", pass_fds=(), bufsize=-1, process_group=0, **streams):
        self.args, self.returncode = command, None
        self.stdin = self.stdout = self.stderr = None
        self._reading = threading.Lock()
        descriptors = {number: number for number in pass_fds}
        with contextlib.ExitStack() as lent:
            for number, name in enumerate(("stdin", "stdout", "stderr")):
                stream = streams.get(name, number)
                if stream == subprocess.PIPE:
                    own, stream = os.pipe() if number else reversed(os.pipe())
                    setattr(self, name, os.fdopen(own, "rb" if number else "wb", bufsize))
                    lent.callback(os.close, stream)
                elif stream == subprocess.DEVNULL:
                    lent.callback(os.close, stream := os.open(os.devnull, os.O_RDWR))
                descriptors[number] = stream if isinstance(stream, int) else stream.fileno()
            self._server = socket.socket(socket.AF_UNIX)
            self._server.connect(address)
            socket.send_fds(self._server, [b"."], list(descriptors.values()))
        self._server.sendall(pickle.dumps((command[1:], env, Path(cwd).absolute(), list(descriptors))))
        self.pid = self._receive()

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout=None):
        with self._reading:
            if self.returncode is None:
                with _selector(self._server) as selector:
                    if not selector.select(timeout):
                        raise subprocess.TimeoutExpired(self.args, timeout)
                self.returncode = self._receive()
                self._server.close()
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()
        self.wait()

    def _receive(self):
        data = self._server.recv(4, socket.MSG_WAITALL)
        assert data, "the fork server has ended"
        return int.from_bytes(data, signed=True)


def _selector(connection):
    selector = selectors.PollSelector()
    selector.register(connection, selectors.EVENT_READ)
    return selector


def _tell(connection, number):
    with contextlib.suppress(OSError):
        connection.sendall(number.to_bytes(4, signed=True))


def _preload():
    gc.disable()
    sys.path.append(str(Path(__file__).parent.parent))
    for module in _PRELOADS[os.environ["PYTHONHASHSEED"]]:
        importlib.import_module(module)
    install()
    sys.path.pop()
    gc.freeze()
    gc.enable()


def _serve(listener):
    """Returns only in a fork, with its request. The server ends, and kills its forks, when stdin closes."""
    callers = {}
    if 0 not in select.select([0, listener], [], [])[0]:
        _preload()
    while 0 not in (ready := select.select([0, listener], [], [], 0.01 if callers else None)[0]):
        while callers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with callers.pop(ended[0]) as caller:
                _tell(caller, os.waitstatus_to_exitcode(ended[1]))
        if ready:
            caller = listener.accept()[0]
            descriptors = socket.recv_fds(caller, 1, 16)[1]
            if not (pid := os.fork()):
                os.setpgid(0, 0)
                with caller.makefile("rb") as stream:
                    request = pickle.load(stream)
                _tell(caller, os.getpid())
                for connection in (listener, caller, *callers.values()):
                    connection.close()
                return descriptors, *request
            callers[pid] = caller
            for descriptor in descriptors:
                os.close(descriptor)
    for pid in callers:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
    os._exit(0)


def _become(descriptors, arguments, env, folder, numbers):
    spares = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for spare, number in zip(spares, numbers, strict=True):
        os.dup2(spare, number)
        os.close(spare)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    # Or environments that draw from global generators would seem to repeat themselves.
    if generator := sys.modules.get("numpy.random"):
        generator.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if arguments[:2] == ["-P", "-c"]:
        sys.argv = ["-c", *arguments[3:]]
        exec(arguments[2], {"__name__": "__main__"})
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(arguments[0]).absolute().parent))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))
