"""RabbitMQ's own management tools, Prometheus's checker, and definitions in both directions."""

import json
import subprocess
import sys

from management import api, request
from support import BUILD, HOST, PEERS, ROOT, expect, run, slow, wait_for

SHOP = {
    "vhosts": [{"name": "shop", "metadata": {"description": "Caf\u00e9", "tags": ["a"]}}],
    "users": [{"name": "ann", "password": "p\u00e4ss", "tags": ["monitoring", "own"]}],
    "permissions": [{"user": "ann", "vhost": "shop", "configure": "", "write": "^o", "read": ".*"}],
    "policies": [{"vhost": "shop", "name": "cap", "pattern": "^o", "apply-to": "queues",
                  "priority": 2, "definition": {"max-length": 9, "dead-letter-exchange": "dead"}}],
    "exchanges": [
        {"vhost": "shop", "name": "orders", "type": "topic", "durable": True,
         "arguments": {"alternate-exchange": "dead"}},
        {"vhost": "shop", "name": "dead", "type": "headers", "durable": True, "internal": True}],
    "queues": [
        {"vhost": "shop", "name": "orders/eu", "durable": True, "auto_delete": False,
         "arguments": {"x-message-ttl": 60000, "own": {"list": [1, 2.5, True]}}},
        {"vhost": "shop", "name": "safe", "durable": True, "auto_delete": False,
         "arguments": {"x-queue-type": "quorum"}}],
    "bindings": [
        {"vhost": "shop", "source": source, "destination": destination, "destination_type": kind,
         "routing_key": key, "arguments": arguments}
        for source, destination, kind, key, arguments in [
            ("orders", "orders/eu", "queue", "*.eu.#", {}),
            ("orders", "dead", "exchange", "", {}),
            ("dead", "safe", "queue", "", {"x-match": "any", "zone": 4})]],
}


def _shop_of(definitions):
    return {section: sorted(json.dumps(item, sort_keys=True) for item in definitions[section]
                            if "shop" in (item.get("vhost"), item.get("name"))
                            or item.get("name") == "ann")
            for section in SHOP}


@slow
def definitions_go_to_warren_and_back(t):
    rabbitmq = t.rabbitmq()
    api(rabbitmq, "POST", "definitions", SHOP)
    original = api(rabbitmq, "GET", "definitions")
    warrend = t.warrend("--data-dir", t.directory / "data", http=True)
    expect(request(warrend, "POST", "/api/definitions", original), (204, ""))
    warrend.kill()
    warrend.start()
    expect(api(warrend, "GET", "whoami", login="ann:p\u00e4ss")["tags"], ["monitoring", "own"])

    api(warrend, "PUT", "users/bob", {"password": "hashed here", "tags": "management"})
    api(rabbitmq, "DELETE", "vhosts/shop")
    api(rabbitmq, "DELETE", "users/ann")
    api(rabbitmq, "POST", "definitions", api(warrend, "GET", "definitions"))
    expect(_shop_of(api(rabbitmq, "GET", "definitions")), _shop_of(original))
    expect(api(rabbitmq, "GET", "whoami", login="bob:hashed here")["name"], "bob")


def warrend_imports_a_file_before_it_listens(t):
    file = t.directory / "definitions.json"
    file.write_text(json.dumps(SHOP, indent=1), encoding="utf-8-sig", newline="\r\n")
    warrend = t.warrend("--ephemeral", "--definitions", file, http=True)
    queues = api(warrend, "GET", "queues?columns=name,policy", login="ann:p\u00e4ss")
    expect(queues, [{"name": "orders/eu", "policy": "cap"}, {"name": "safe", "policy": None}])
    expect(request(warrend, "GET", "/api/whoami")[0], 401)  # With users, there is no guest.

    file.write_text('{"queues": [\n{"name": "q", "vhost": "/", "durable": "maybe"}]}')
    refused = subprocess.run([BUILD / "warrend", "--ephemeral", "--definitions", file, "--amqp",
                              f"{HOST}:0"], capture_output=True, text=True, timeout=30)
    expect(refused.returncode, 1)
    assert "line 2: queue 'q': 'durable' must be true or false" in refused.stderr, refused.stderr


@slow
def rabbitmqadmin_works_unchanged(t):
    run(ROOT / "test" / "rabbitmq", "install")
    script = next(PEERS.glob("rabbitmq/lib/rabbitmq/plugins/*/priv/www/cli/rabbitmqadmin"))
    warrend = t.warrend("--ephemeral", http=True)

    def admin(words, *more):
        return run(sys.executable, script, "-H", HOST, "-P", warrend.http_port, *words.split(),
                   *more)

    def table(words):
        return admin(f"-f tsv {words}").splitlines()[1:]

    admin("declare vhost name=v")
    admin("declare user name=u password=p tags=management")
    admin("declare permission vhost=v user=u configure=.* write=.* read=.*")
    admin("-V v -u u -p p declare exchange name=x type=topic")
    admin("-V v declare queue name=q queue_type=quorum")
    admin("-V v declare binding source=x destination=q routing_key=a.#")
    admin('-V v declare policy name=p pattern=q definition={"max-length":2} priority=1')
    for body in "123":
        admin(f"-V v publish exchange=x routing_key=a.b payload={body}")
    expect(table("-V v list queues name type messages policy"), ["q\tquorum\t2\tp"])
    expect(json.loads(admin("-V v -f raw_json get queue=q"))[0]["payload"], "2")
    for kind in ("channels consumers exchanges bindings users vhosts permissions nodes parameters "
                 "policies operator_policies vhost_limits").split():
        admin(f"list {kind}")
    assert "4.2.5" in admin("show overview")

    t.connect(warrend)
    admin("close connection", "name=" + table("list connections name")[0])
    wait_for(lambda: not api(warrend, "GET", "connections"), "the connection to close")

    admin("export", t.directory / "saved.json")
    admin("-V v purge queue name=q")
    admin("-V v delete binding source=x destination_type=queue destination=q properties_key=a.%23")
    for words in ("queue name=q", "exchange name=x", "policy name=p", "user name=u",
                  "vhost name=v"):
        admin(f"-V v delete {words}")
    admin("import", t.directory / "saved.json")
    expect(table("-V v -u u -p p list bindings source routing_key"), ["\tq", "x\ta.#"])


def _promtool(t):
    """Unpacked from Debian's package, as installing that would start a server."""
    program = PEERS / "prometheus" / "usr" / "bin" / "promtool"
    if not program.exists():
        package = "promtool" if run("apt-cache", "pkgnames", "promtool") else "prometheus"
        run("apt-get", "download", package, cwd=t.directory)
        PEERS.mkdir(parents=True, exist_ok=True)
        run("dpkg-deb", "-x", next(t.directory.glob("*.deb")), PEERS / "prometheus")
    return program


@slow
def promtool_accepts_the_metrics(t):
    promtool = _promtool(t)
    warrend = t.warrend("--ephemeral", http=True)
    api(warrend, "PUT", "queues/%2F/%22odd%5C%0A%FF", {})
    for path in ("/metrics", "/metrics/per-object", "/metrics/detailed"):
        text = request(warrend, "GET", path)[1]
        assert "\nrabbitmq_identity_info{" in text and "queue_messages_ready" in text, text
        run(promtool, "check", "metrics", input=text)
