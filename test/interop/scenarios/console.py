"""The web console, in headless Chromium."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from management import api
from support import HOST, PATIENCE, expect, wait_for

DEBIAN = ["chromium", "chromium-driver", "python3-selenium"]
SLOW = True

TAG = '<img src=x onerror="document.title=1">'


class _Console:
    def __init__(self, t, warrend):
        options = webdriver.ChromeOptions()
        for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1360,1000",
                     "disable-background-networking", "no-proxy-server",
                     f"host-resolver-rules=MAP *.test {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}"):
            options.add_argument(f"--{flag}")
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        self.driver = webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options)
        t.callback(self.driver.quit)
        self.driver.implicitly_wait(PATIENCE)
        self.driver.get(f"http://{HOST}:{warrend.http_port}/")

    def texts(self, selector):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def shows(self, selector, texts):
        wait_for(lambda: self.texts(selector) == texts, f"{selector} to show {texts}")

    def click(self, label):
        def clicked():
            try:
                self.driver.find_element(By.XPATH, path).click()
            except StaleElementReferenceException:  # A refresh redrew it just after it was found.
                return False
            return True

        path = f"//*[self::a or self::button][.='{label}']"
        wait_for(clicked, f"a click on {label}")

    def type(self, **values):
        for name, value in values.items():
            control = self.driver.find_element(By.NAME, name)
            control.clear()
            control.send_keys(value)

    def submit(self, **values):
        self.type(**values)
        self.driver.find_element(By.CSS_SELECTOR, "form button:not([type])").click()

    def act(self, label, **values):
        """Opens a dialog, fills it in, and waits for it to close."""
        self.click(label)
        self.submit(**values)
        self.shows("dialog .problem", [])

    def log_in(self):
        self.submit(user="guest", password="guest")
        self.shows("h1", ["Overview"])


def a_queue_named_as_a_tag_lives_and_dies(t):
    warrend = t.warrend("--ephemeral", http=True)
    console = _Console(t, warrend)
    console.submit(user="guest", password="wrong")
    console.shows(".problem", ["Login failed"])
    console.log_in()
    console.click("queues")
    console.act("New queue", name=TAG)
    console.click(TAG)
    console.shows("h1", [TAG])
    console.act("Bind", source="amq.topic", routing_key="<b>.*")

    console.click("amq.topic")
    console.shows("h1", ["amq.topic"])
    console.act("Publish", key="<b>.x", payload=TAG,
                headers=json.dumps({TAG: TAG, "id": 2**53 + 1}))
    console.click("Trace a key")
    console.shows(".place.lit title", ["amq.topic"])
    console.type(key="<b>.y")
    console.shows(".place.queue.lit title", [TAG])

    console.click("queues")
    console.click(TAG)
    console.click("Peek")
    console.shows("pre", [TAG])
    expect(console.texts("main img"), [])
    assert f"id: {2**53 + 1}" in console.texts("article")[0]
    console.click("Delete")
    console.click("Cancel")
    expect(api(warrend, "GET", "queues?columns=messages"), [{"messages": 1}])
    console.act("Unbind")
    console.act("Delete")
    console.shows(".empty", ["No queues yet."])
    expect(console.driver.title, "warren")


def every_page_works_with_many_queues(t):
    warrend = t.warrend("--ephemeral", http=True)
    names = [f"q{number:05}" for number in range(10_000)]
    api(warrend, "POST", "definitions/%2F", {
        "queues": [{"name": name} for name in names],
        "bindings": [{"source": "amq.direct", "destination": name, "destination_type": "queue",
                      "routing_key": name} for name in names]})
    t.connect(warrend)
    console = _Console(t, warrend)
    console.log_in()
    console.click("queues")
    console.click("Next")
    console.shows("td a", names[50:100])
    console.driver.find_element(By.CSS_SELECTOR, "[type=search]").send_keys("q0999")
    console.shows("td a", names[9990:])
    console.click("routing")
    console.type(key="q09999")
    console.shows(".place.queue.lit title", ["q09999"])

    console.click("policies")
    console.act("New policy", name="p", pattern="q00000", definition='{"max-length": 1}')
    expect(api(warrend, "GET", "queues/%2F/q00000")["policy"], "p")
    console.click("users")
    console.act("New user", name="ann", password="p", tags="management")
    console.act("Permit")
    console.act("Edit", tags="policymaker")  # Keeps the password, which the next line uses.
    expect(len(api(warrend, "GET", "vhosts", login="ann:p")), 1)
    console.click("connections")
    console.act("Close")
    console.shows(".empty", ["Nothing is connected.", "No channels."])
    for page in ("exchanges", "links", "vhosts"):
        console.click(page)
        wait_for(lambda: console.texts("td, .empty:not(:empty)"), f"the list of {page}")
        console.shows("h1, .problem:not(:empty)", [page.capitalize()])
    expect(console.driver.get_log("browser"), [])


def links_show_their_state_and_no_password(t):
    warrend = t.warrend("--ephemeral", http=True)
    api(warrend, "PUT", "parameters/shovel/%2F/up", {"value": {
        "src-uri": "amqp://", "src-exchange": "amq.topic", "src-exchange-key": "#",
        "dest-uri": f"amqp://ann:hunter2@{HOST}:{warrend.port}", "dest-queue": "q"}})
    console = _Console(t, warrend)
    console.log_in()
    console.click("links")
    wait_for(lambda: "ACCESS_REFUSED" in str(console.texts("td")), "the link's failure")
    assert "hunter2" not in console.driver.page_source
    console.click("Delete")
    assert "stays at its source" in str(console.texts("dialog"))
    console.submit()
    wait_for(lambda: not api(warrend, "GET", "queues"), "the link's queue to go")


class _BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>")


def another_page_cannot_act_through_the_browser(t):
    warrend = t.warrend("--ephemeral", http=True)
    other = t.enter_context(ThreadingHTTPServer((HOST, 0), _BlankPage))
    threading.Thread(target=other.serve_forever, daemon=True).start()
    t.callback(other.shutdown)
    driver = _Console(t, warrend).driver

    # The browser remembers this login, and would send it with the other page's request.
    driver.get(f"http://guest:guest@{HOST}:{warrend.http_port}/api/whoami")
    assert "administrator" in driver.page_source
    driver.get(f"http://{HOST}:{other.server_port}/")
    driver.execute_async_script(
        "fetch(arguments[0], {method: 'POST', mode: 'no-cors', credentials: 'include',"
        " body: arguments[1]}).finally(arguments[2])",
        f"http://{HOST}:{warrend.http_port}/api/definitions/%2F", '{"queues": [{"name": "q"}]}')
    expect(api(warrend, "GET", "queues"), [])

    driver.get(f"http://rebound.test:{warrend.http_port}/")
    assert "forbidden" in driver.page_source
