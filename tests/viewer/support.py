"""Small data to look at, and a plain client that reads pages without a browser."""

import html
import http.client
import json
import re
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest

import relive


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    @property
    def text(self):
        return visible(self.body.decode())

    def rows(self, element_id):
        """The cells of the first table at or after the element with this id, without its head."""
        table = self.body.decode().split(f'id="{element_id}"')[1].split("</table>")[0]
        rows = re.findall(r"<tr[^>]*>(.*?)</tr>", table.split("</thead>")[-1], re.DOTALL)
        return [list(map(visible, re.split(r"</t[hd]>", row)[:-1])) for row in rows]

    def links(self):
        return set(map(html.unescape, re.findall(r'(?:href|src)="(/[^"#]*)', self.body.decode())))

    def marks(self):
        return list(map(html.unescape, re.findall(r"<mark>(.*?)</mark>", self.body.decode())))


def visible(markup):
    unmarked = re.sub(r"</?mark>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", unmarked)).split())


def readings(answer):
    """For each chart, the text of its points."""
    found = re.findall(r'data-readings="([^"]*)"', answer.body.decode())
    return [[point[3] for point in json.loads(html.unescape(text))] for text in found]


def get(url, path="/", /, *, method="GET", headers=None, **query):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
    try:
        target = f"{path}?{urlencode(query)}" if query else path
        connection.request(method, target, headers=headers or {})
        response = connection.getresponse()
        return Answer(response.status, dict(response.getheaders()), response.read())
    finally:
        connection.close()


def crawl(url, most=80):
    """The answers to links, from the overview on, a page of each form before any second one."""
    answers, waiting, forms = {}, ["/"], []
    while waiting and len(answers) < most:
        path = min(waiting, key=lambda path: forms.count(_form(path)))
        answers[path] = get(url, path)
        forms.append(_form(path))
        if "html" in answers[path].headers["Content-Type"]:
            waiting += answers[path].links()
        waiting = sorted(set(waiting) - set(answers))
    return answers


def _form(path):
    return re.sub(r"=[^&]*", "", path)


def tab_to(page, selector):
    """Press Tab until the focus is on that element."""
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab never reaches {selector}")


def graded_store(url=None):
    """Groups g0 to g29 of 4 attempts. In group n, the first n % 5 succeed."""
    store = relive.EpisodeStore(url)
    store.add_many(
        {
            "id": f"e{group}-{attempt}",
            "task": f"task-{group % 3}",
            "group": f"g{group}",
            "version": group // 10,
            "level": group % 5,
            "success": attempt < group % 5,
            "steps": [{"observation": "a", "action": "b", "reward": float(attempt < group % 5)}],
        }
        for group in range(30)
        for attempt in range(4)
    )
    return store


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def called(name, result="ok", **arguments):
    """The two messages of a call to a tool."""
    call = {"id": "c", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [said("assistant", None, tool_calls=[call]), said("tool", result, tool_call_id="c")]


def robot_buffer(steps, capacity=1000, side=224, **options):
    """One open episode with two cameras, whose brightness is the step's number."""
    buffer = relive.ReplayBuffer(capacity, **options)
    add_robot_steps(buffer, steps, side)
    return buffer


def add_robot_steps(buffer, count, side=224):
    time = buffer.stats()["added"] + np.arange(count)
    frames = np.broadcast_to(
        (time % 256).astype(np.uint8)[:, None, None, None], (count, side, side, 3)
    )
    state = np.sin(time[:, None] / 9 + np.arange(26), dtype=np.float32)
    sensors = {f"sensor{number}": state for number in range(3)}
    buffer.extend(obs={"left": frames, "right": frames, "state": state}, action=state, **sensors)


def add_episode(buffer, rewards, ending=None, stream=0):
    """An episode whose observations count up from the next id. `ending` names its last flag."""
    obs = 100.0 * buffer.stats()["added"] + np.arange(len(rewards) + 1)
    last = np.arange(len(rewards)) == len(rewards) - 1
    flags = {name: last & (ending == name) for name in ("terminated", "truncated")}
    return buffer.extend(obs=obs[:-1], next_obs=obs[1:], reward=rewards, stream=stream, **flags)


def mixed_buffer(**options):
    """Episodes that begin at the ids 0, 3, 5 and 9, one with each kind of ending."""
    buffer = relive.ReplayBuffer(40, sampler=relive.Prioritized(), **options)
    add_episode(buffer, [1.0, 2.0, 3.0], "terminated")
    add_episode(buffer, [10.0, 10.0], "truncated")
    add_episode(buffer, [1.0, 1.0, 1.0, 1.0])
    add_episode(buffer, [5.0])
    return buffer
