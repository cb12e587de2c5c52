"""A browser without a script, and sessions that misbehave."""

import html
import re
import secrets

import httpx

from tests.support.waiting import eventually


def unique(word):
    return f"{word}-{secrets.token_hex(4)}"


def words(markup):
    """What a person reads."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def links(markup, part):
    return [link for link in map(html.unescape, re.findall(r'href="([^"]*)"', markup)) if part in link]


class Visitor(httpx.Client):
    def __init__(self, system):
        super().__init__(base_url=system.url, timeout=120, trust_env=False, follow_redirects=True)

    def csrf(self, path="/sql"):
        return re.search(r'name="csrf" value="(\w+)"', self.get(path).text)[1]

    def sign_in(self, token, then="/sql"):
        return self.post("/sign-in", data={"csrf": self.csrf("/sign-in"), "token": token, "next": then})

    @property
    def signed_in(self):
        return self.get("/sql", follow_redirects=False).status_code == 200

    def submit(self, path, **fields):
        return self.post(path, data={"csrf": self.csrf(), **fields})

    def page(self, path, **query):
        response = self.get(path, params=query or None)
        assert response.status_code == 200, words(response.text)
        return response.text

    def awaiting(self, path, text):
        """The page, once it says `text`."""
        return eventually(lambda: text in words(page := self.page(path)) and page, f'"{text}" at {path}')


def register(system, **fields):
    name = unique("console")
    return system.register(**{"id": name, "sandbox": {"ref": name}, "credentials": [{"ref": f"git-{name}"}]} | fields)


def stored(agent, *events):
    """Send events, and wait until the last is in the store."""
    mark = unique("last")
    agent.send(*events, {"type": "heartbeat", "id": mark})
    path = f"/v1/sessions/{agent.id.replace('/', '%2F')}/events"
    eventually(lambda: any(beat["id"] == mark for beat in agent.system.items(path, type="heartbeat")))
    return agent


def wipe(agent):
    """Return the incident."""
    files = ({"type": "file", "op": "delete", "path": f"/home/agent/Documents/{n}.txt", "pid": 7} for n in range(120))
    agent.send({"type": "command", "command": "python tidy.py", "pid": 7}, *files)
    return eventually(agent.incidents)[0]


def settled(agent, state):
    return eventually(lambda: [each for each in agent.incidents() if each["state"] == state], state)[0]
