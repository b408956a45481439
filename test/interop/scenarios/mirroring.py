"""Brokers on a real three-member etcd lose no confirmed message, whatever fails."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import pika

from checker import PERSISTENT, TROUBLE, Load, api, connect
from support import BUILD, HOST, expect, free_port, is_listening, run, slow, wait_for

DEBIAN = ["etcd-server", "etcd-client", "python3-pika", "libssl-dev", "openssl"]
TAKEOVER_SECONDS = 10
QUEUES = ("flowing", "kept")


class Etcd:
    def __init__(self, t, *flags, size=3):
        t.require_warren()
        ports = [free_port(1) for _ in range(size)]
        self.addresses = [f"{HOST}:{port}" for port in ports]
        peers = {f"m{port}": f"http://{HOST}:{port + 1}" for port in ports}
        self.members = [
            t.spawn("etcd", "--name", name, "--data-dir", t.directory / name,
                    "--listen-client-urls", f"http://{address}",
                    "--advertise-client-urls", f"http://{address}",
                    "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
                    "--initial-cluster", ",".join(map("=".join, peers.items())), *flags)
            for address, (name, peer) in zip(self.addresses, peers.items())]
        wait_for(self.leader, "an etcd leader")

    def control(self, *words):
        return run("etcdctl", "--endpoints", ",".join(self.addresses), *words)

    def leader(self):
        with suppress(AssertionError):
            lines = self.control("endpoint", "status").splitlines()
            leaders = [line.split(", ")[0] for line in lines if line.split(", ")[4] == "true"]
            return leaders and self.members[self.addresses.index(leaders[0])]

    def flags(self, node):
        return ["--etcd", ",".join(self.addresses), "--cluster", "test", "--node", node]


def _serves(broker):
    with suppress(*TROUBLE), connect(broker):
        return True
    return False


def _active(brokers):
    return wait_for(lambda: next(filter(_serves, brokers), None), "an active broker")


class Cluster:
    """Two brokers under load. One queue is consumed all along, and the other only at the end."""

    def __init__(self, t):
        self.etcd = Etcd(t)
        self.brokers = [t.warrend(*self.etcd.flags(node), http=True, wait=False) for node in "ab"]
        self.active = _active(self.brokers)
        self.standby, = (broker for broker in self.brokers if broker is not self.active)
        assert not is_listening(self.standby.port), "a standby must refuse connections"
        with connect(self.active) as connection:
            for queue in QUEUES:
                connection.channel().queue_declare(queue, durable=True,
                                                   arguments={"x-queue-type": "quorum"})
        self.load = Load(t)
        self.add_clients()

    def add_clients(self):
        for queue in QUEUES:
            self.load.publish(self.brokers, queue)
        self.load.consume(self.brokers, "flowing")
        self.load.await_confirms()

    def await_takeover(self):
        start = time.monotonic()
        _active([self.standby])
        seconds = time.monotonic() - start
        print(f"     the standby served after {seconds:.1f} s")
        assert seconds < TAKEOVER_SECONDS
        self.active, self.standby = self.standby, self.active

    def check(self):
        """The backlog is read by a broker that has only etcd to go by."""
        self.load.await_confirms()
        self.load.stop_publishing()
        active = _active(self.brokers)
        expect(active.stop(), 0)
        self.load.consume([broker for broker in self.brokers if broker is not active], "kept")
        self.load.check()


def active_broker_is_killed(t):
    cluster = Cluster(t)
    assert api(cluster.active, "GET", "queues/%2F/kept")["replicated"]
    cluster.active.kill()
    cluster.await_takeover()
    cluster.standby.start()
    cluster.check()


@slow
def active_broker_is_paused_past_its_lease(t):
    cluster = Cluster(t)
    paused = cluster.active
    os.kill(paused.pid, signal.SIGSTOP)
    cluster.await_takeover()
    cluster.add_clients()
    os.kill(paused.pid, signal.SIGCONT)
    wait_for(lambda: not is_listening(paused.port), "the resumed broker to stand by")
    cluster.check()


@slow
def etcd_member_is_killed(t):
    cluster = Cluster(t)
    for choose in (cluster.etcd.leader, lambda: cluster.etcd.members[0]):
        member = wait_for(choose, "a member")
        member.kill()
        cluster.load.await_confirms()
        member.start()
    cluster.check()


@slow
def etcd_loses_its_majority_and_regains_it(t):
    cluster = Cluster(t)
    for member in cluster.etcd.members[1:]:
        member.kill()
    wait_for(lambda: not any(is_listening(broker.port) for broker in cluster.brokers),
             "every broker to stand by")
    for member in cluster.etcd.members[1:]:
        member.start()
    cluster.check()


@slow
def full_etcd_refuses_publishes_until_the_queue_is_drained(t):
    etcd = Etcd(t, "--quota-backend-bytes", 40 << 20)
    broker = _active([t.warrend(*etcd.flags("a"), wait=False)])

    def accepts():
        with suppress(pika.exceptions.NackError):
            channel.basic_publish("", "q", bytes(200_000), PERSISTENT)
            return True
        return False

    with connect(broker) as connection:
        channel = connection.channel()
        channel.queue_declare("q", durable=True)
        channel.confirm_delivery()
        confirmed = next(count for count in range(1000) if not accepts())
        assert confirmed > 20
        for _ in range(confirmed):
            method, _, body = channel.basic_get("q")
            expect(len(body), 200_000)
            channel.basic_ack(method.delivery_tag)
        wait_for(lambda: all(accepts() for _ in range(20)), "room in etcd", 90)


def lone_etcd_member_is_not_called_replicated(t):
    broker = _active([t.warrend(*Etcd(t, size=1).flags("a"), http=True, wait=False)])
    broker.await_port(broker.http_port)
    api(broker, "PUT", "queues/%2F/q", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    expect(api(broker, "GET", "queues/%2F/q")["replicated"], False)


def node_that_cannot_start_says_why_and_exits(t):
    etcd = Etcd(t, size=1)
    taken = f"{HOST}:{t.warrend('--ephemeral').port}"
    for flags, cause in ((["--amqp", taken], taken),
                         (["--amqp", f"{HOST}:0", "--definitions", "absent.json"], "absent.json")):
        failed = subprocess.run([BUILD / "warrend", *flags, *etcd.flags("a")],
                                capture_output=True, text=True, timeout=30)
        assert failed.returncode == 1 and cause in failed.stderr, failed
        expect(etcd.control("get", "warren/test/owner"), "")


def tls_through_the_wrapper_hook(t):
    t.require_warren()
    key, certificate = t.directory / "key.pem", t.directory / "certificate.pem"
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=etcd", "-addext",
        f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate)
    port = free_port(1)
    url = f"https://{HOST}:{port}"
    t.spawn("etcd", "--data-dir", t.directory / "etcd", "--listen-client-urls", url,
            "--advertise-client-urls", url, "--listen-peer-urls", f"http://{HOST}:{port + 1}",
            "--cert-file", certificate, "--key-file", key)
    program = t.compile("etcd_tls.c", "-lssl", "-lcrypto", warren=True)
    expect(run(program, url, certificate, timeout=60), "read back 1000000 bytes\n")


def password_login(t):
    etcd = Etcd(t, "--auth-token-ttl", 1, size=1)
    etcd.control("user", "add", "root:root")
    etcd.control("user", "add", 'warren:pass "word"')
    etcd.control("role", "add", "warren")
    etcd.control("role", "grant-permission", "--prefix", "warren", "readwrite", "warren/test/")
    etcd.control("user", "grant-role", "warren", "warren")
    etcd.control("auth", "enable")
    password = t.directory / "password"
    flags = [*etcd.flags("a"), "--etcd-user", "warren", "--etcd-password-file", password]

    password.write_text("not this\n")
    refused = subprocess.run([BUILD / "warrend", "--amqp", f"{HOST}:0", *flags],
                             capture_output=True, text=True, timeout=30)
    assert refused.returncode != 0 and "invalid user ID or password" in refused.stderr, refused
    assert "not this" not in refused.stderr

    password.write_bytes(b'\xef\xbb\xbfpass "word"\r\n')
    with connect(_active([t.warrend(*flags, wait=False)])) as connection:
        channel = connection.channel()
        channel.queue_declare("q", durable=True)
        channel.confirm_delivery()
        time.sleep(3)  # The login's token expires.
        channel.basic_publish("", "q", b"stored", PERSISTENT)
