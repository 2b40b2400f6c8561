"""A stock Firefox, driven over WebDriver BiDi. Playwright needs a build of its own."""

import base64
import itertools
import json
import os
import signal
import subprocess

import websocket

from tests.support.pictures import decode
from tests.support.programs import require_program
from tests.support.servers import Server, free_port, wait_for


class Firefox(Server):
    """`with Firefox() as firefox:`. It has one tab, and saves files into `downloads`."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self._program = require_program("firefox-esr")
        super().__init__()
        self.downloads = self.folder / "downloads"
        self._numbers = itertools.count()

    def start(self):
        super().start()
        self._call("session.new", capabilities={})
        self._tab = self._call("browsingContext.getTree")["contexts"][0]["context"]
        self._call("browsingContext.setViewport", context=self._tab, viewport={"width": 1280, "height": 900})

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def find(self, selector):
        """Waits for an element."""
        query = {"context": self._tab, "locator": {"type": "css", "value": selector}}
        nodes = wait_for(lambda: self._call("browsingContext.locateNodes", **query)["nodes"], interval=0.1)
        return {"sharedId": nodes[0]["sharedId"]}

    def text(self, selector):
        return self._call(
            "script.callFunction",
            functionDeclaration="element => element.textContent",
            arguments=[self.find(selector)],
            target={"context": self._tab},
            awaitPromise=False,
        )["result"]["value"]

    def choose(self, selector, path):
        self._call("input.setFiles", context=self._tab, element=self.find(selector), files=[str(path)])

    def click(self, selector):
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", {"type": "pointerMove", **self._middle(selector)}, *presses)

    def scroll(self, selector, pixels):
        self._act("wheel", {"type": "scroll", "deltaX": 0, "deltaY": pixels, **self._middle(selector)})

    def screenshot(self, selector):
        clip = {"type": "element", "element": self.find(selector)}
        shot = self._call("browsingContext.captureScreenshot", context=self._tab, clip=clip)
        return decode(base64.b64decode(shot["data"]))

    def _middle(self, selector):
        return {"x": 0, "y": 0, "origin": {"type": "element", "element": self.find(selector)}}

    def _act(self, device, *actions):
        source = {"type": device, "id": device, "actions": actions}
        self._call("input.performActions", context=self._tab, actions=[source])

    def _call(self, method, **parameters):
        self._socket.send(json.dumps({"id": next(self._numbers), "method": method, "params": parameters}))
        answer = json.loads(self._socket.recv())
        assert answer["type"] == "success", answer
        return answer["result"]

    def _launch(self, **options):
        preferences = {
            "browser.download.folderList": 2,
            "browser.download.dir": str(self.downloads),
            "browser.download.alwaysOpenPanel": False,
            "datareporting.policy.dataSubmissionEnabled": False,
            # Loopback bypasses a proxy, and all else ends at this one, which is not there.
            "network.proxy.type": 1,
            "network.proxy.socks": "127.0.0.1",
            "network.proxy.socks_port": free_port(),
            "network.proxy.failover_direct": False,
            "network.proxy.allow_bypass": False,
        }
        self.downloads.mkdir(exist_ok=True)
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(it)});\n" for name, it in preferences.items())
        (self.folder / "user.js").write_text("".join(lines))
        arguments = ["--headless", "--profile", self.folder, "--remote-debugging-port", str(self.port)]
        environment = {"HOME": str(self.folder), "PATH": os.environ["PATH"], "MOZ_CRASHREPORTER_DISABLE": "1"}
        return subprocess.Popen([self._program, *arguments], env=environment, **options)

    def _answers(self):
        try:
            url = f"ws://127.0.0.1:{self.port}/session"
            self._socket = websocket.create_connection(url, 60, suppress_origin=True, http_no_proxy=["*"])
        except (OSError, websocket.WebSocketException):
            return False
        return True
