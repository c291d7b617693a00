"""Opens a farm to other machines, in the ways that its options ask for."""

import contextlib
import ipaddress
import shlex
import socket
from pathlib import Path

from farm.cluster.events import Mailbox
from farm.cluster.keys import fingerprint
from farm.cluster.launchers.base import Launcher
from farm.cluster.launchers.ray import RayCluster, RayLauncher
from farm.cluster.launchers.slurm import SlurmLauncher, SlurmQueue, step_launchers
from farm.cluster.launchers.ssh import SshLauncher
from farm.cluster.options import DEFAULT_PORT, LOCAL, Address, ClusterOptions
from farm.cluster.scratch import Scratch
from farm.cluster.transport.connections import ServerSockets

EVERY_INTERFACE = Address("0.0.0.0", DEFAULT_PORT)


def ssh_launchers(
    options: ClusterOptions, mailbox: Mailbox, secret: bytes, scratch: Scratch
) -> list[Launcher]:
    launchers: list[Launcher] = []
    names = [LOCAL]
    for number, host in enumerate(options.hosts):
        names.append(host.destination)
        namesakes = names.count(host.destination)
        name = host.destination if namesakes == 1 else f"{host.destination}#{namesakes}"
        launchers.append(SshLauncher(name, number, mailbox, secret, scratch, host, options.ssh_config))
    return launchers


def job_launchers(
    options: ClusterOptions,
    mailbox: Mailbox,
    secret: bytes,
    server: ServerSockets,
    cleanup: contextlib.ExitStack,
) -> list[Launcher]:
    if not options.launcher:
        return []
    head = server.address or server.listen(EVERY_INTERFACE, any_port=True)
    if options.launcher == "srun":
        return step_launchers(options, mailbox, secret, head)
    kind = SlurmQueue if options.launcher == "slurm" else RayCluster
    cluster = kind(options)
    cleanup.callback(cluster.close)
    names = [f"{options.launcher}-{number}" for number in range(1, options.jobs + 1)]
    if isinstance(cluster, SlurmQueue):
        return [SlurmLauncher(name, mailbox, secret, cluster, head) for name in names]
    return [RayLauncher(name, mailbox, secret, cluster, head) for name in names]


def invitation(asked: Address, bound: Address, key_file: Path, secret: bytes) -> str:
    """How to join a collector that listens."""
    join = f"farm worker {asked.from_elsewhere()} --key-file farm.key"
    if ipaddress.ip_address(bound.host.partition("%")[0]).is_loopback:
        join = f"farm worker {bound} --key-file farm.key --tunnel {socket.gethostname()}"
    return (
        f"Listening at {bound}, with key {fingerprint(secret)}. To add a machine:\n"
        f"  here:   scp -p {shlex.quote(str(key_file))} MACHINE:farm.key\n"
        f"  there:  {join}"
    )
