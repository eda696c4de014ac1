import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import verihub
from tests.interop.servers import hub_server
from tests.support import cli, write_yaml

TOKEN = "a-token-of-some-length"
CHECKS = """
import pathlib, time
from verihub import Task, Verdict

def secrets(rng):
    return Task(f"Guess {rng.random()}", "swordfish", {"hint": "swordfish"})

def tells(task, reply):
    if reply == "crash":
        raise ConnectionError(task.answer)
    if reply == "wait":
        pathlib.Path(__file__).with_name("waiting").touch()
        while not pathlib.Path(__file__).with_name("go").exists():
            time.sleep(0.01)
    return Verdict(reward=float(reply == task.answer), correct=reply == task.answer, reason=f"it is {task.answer}")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "checks.py").write_text(CHECKS)
    entry = {"domain": "toy", "tasks": {"generator": "checks:secrets"}, "verifier": "checks:tells"}
    write_yaml(folder / "registry.yaml", {"environments": {"my/secret-v0": entry}})
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with (
        hub_server("--registry", folder / "registry.yaml") as address,
        httpx.Client(base_url=address, timeout=60) as found,
    ):
        yield found


def scoring(*replies, **changes):
    return {"items": [{"env": "my/secret-v0", "index": 0, "replies": replies, **changes}]}


def socket(client, **options):
    return connect(f"ws://{client.base_url.netloc.decode()}/ws", proxy=None, **options)


def ask(connection, kind, **data):
    connection.send(json.dumps({"type": kind, "data": data}))
    return json.loads(connection.recv())


def test_openenv_s_client_plays_the_episode_that_gymnasium_does(client):
    from openenv.core.generic_client import GenericEnvClient

    local = verihub.make("puzzle/mastermind-v0")
    prompt, _ = local.reset(seed=3)
    replies = ["no idea", "<answer>123</answer>", f"<answer>{local.task.answer}</answer>"]
    expected = [local.step(reply)[:3] for reply in replies]

    async def play():
        async with GenericEnvClient(str(client.base_url)) as remote:
            first = await remote.reset(env="puzzle/mastermind-v0", seed=3)
            steps = [await remote.step({"reply": reply}) for reply in replies]
            with pytest.raises(RuntimeError, match="the episode is over"):
                await remote.step({"reply": "again"})
            return first, steps, await remote.state()

    first, steps, state = asyncio.run(play())
    assert (first.observation["text"], state["step_count"]) == (prompt, 3)
    assert [(step.observation["text"], step.reward, step.done) for step in steps] == expected
    assert [step.reward for step in steps] == [0, 0, 1]


def test_episodes_over_http_are_kept_apart_and_a_failed_step_can_be_repeated(client):
    one, other = (client.post("/reset", json={"env": "my/secret-v0"}).json()["observation"]["episode_id"] for _ in "ab")

    def step(episode_id, reply):
        return client.post("/step", json={"episode_id": episode_id, "action": {"reply": reply}})

    assert [step(None, "a").status_code, step(one, "crash").status_code] == [422, 502]
    assert client.get("/state", params={"episode_id": one}).json()["step_count"] == 0
    assert [step(one, "swordfish").json()["reward"], step(None, "a").json()["reward"]] == [1, 0]
    assert step(other, "swordfish").status_code == 404


def test_no_route_shows_the_gold(client):
    with socket(client) as connection:
        said = [ask(connection, "reset", env="my/secret-v0"), ask(connection, "step", reply="crash")]
        said += [ask(connection, "step", reply="a"), ask(connection, "state")]
    assert [each["type"] for each in said] == ["observation", "error", "observation", "state"]
    responses = [client.post("/score", json=scoring("a", "crash"))]
    responses += map(client.get, ["/envs", "/env?id=my/secret-v0", "/tasks?env=my/secret-v0", "/schema", "/metadata"])
    assert all(response.status_code == 200 for response in responses)
    assert [each["status"] for each in responses[0].json()["results"][0]["verdicts"]] == ["ok", "error"]
    assert "swordfish" not in json.dumps(said) + "".join(response.text for response in responses)
    assert {"/score", "/reset", "/step"} <= client.get("/openapi.json").json()["paths"].keys()


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/score", scoring("a", verifier="os:system"), 422, "verifier: Extra inputs"),
        ("/score", scoring("a", env="checks:tells"), 404, "unknown environment"),
        ("/reset", {"env": "my/secret-v0", "tasks": {"path": "registry.yaml"}}, 422, "tasks: Extra inputs"),
        ("/reset", {"env": "my/secret-v0", "index": 10**400}, 404, "100,000 tasks"),
        ("/reset", {}, 422, "name the environment"),
        ("/score", scoring("a", index=None), 422, "either `index` or `task`"),
        ("/score", scoring(*["a"] * 5000), 422, "4096"),
        ("/score", scoring("a", index=None, task={"info": {"a": {"$type": "module"}}}), 422, "must be one of"),
        ("/score", scoring("\ud800", env="math/arithmetic-v0"), 200, '"reward": 0.0'),
        ("/score", scoring("a", env="puzzle/maze-v0", index=None, task={"info": {"puzzle": 7}}), 200, '"error"'),
        ("/score", "[" * 100_000, 400, ""),
    ],
)
def test_a_bad_request_gets_its_cause(client, path, body, status, message):
    content = body if isinstance(body, str) else json.dumps(body)
    response = client.post(path, content=content, headers={"Content-Type": "application/json"})
    assert (response.status_code, message in response.text) == (status, True), response.text


def test_a_socket_outlives_bad_messages(client):
    with socket(client) as connection:
        connection.send("{")
        answers = [json.loads(connection.recv()), ask(connection, "dance"), ask(connection, "step", reply="a")]
        answers.append(ask(connection, "reset", env="my/secret-v0", verifier="os:system"))
        codes = [each["data"]["code"] for each in answers]
        assert codes == ["INVALID_JSON", "UNKNOWN_TYPE", "SESSION_ERROR", "VALIDATION_ERROR"]
        assert ask(connection, "reset", env="my/secret-v0")["type"] == "observation"


def test_a_web_page_cannot_use_a_server_that_has_no_token(client):
    assert [client.get("/envs", headers={name: "site.test"}).status_code for name in ("Host", "Origin")] == [403, 403]
    with pytest.raises(InvalidStatus):
        socket(client, origin="http://site.test")


def test_an_address_beyond_loopback_needs_a_token(monkeypatch):
    monkeypatch.delenv("VERIHUB_TOKEN", raising=False)
    result = cli("serve", "--host", "0.0.0.0", "--port", 0, timeout=60)
    assert (result.returncode, "needs a token in $VERIHUB_TOKEN" in result.stderr) == (2, True)


def test_the_token_is_read_from_the_variable_that_is_named(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "short")
    result = cli("serve", "math/arithmetic-v0", "--port", 0, "--token-env", "MY_TOKEN", timeout=60)
    assert (result.returncode, "the token in $MY_TOKEN must have 16" in result.stderr) == (2, True)


def test_the_token_and_each_limit(folder):
    limits = "--concurrency", 1, "--max-body-mb", 1, "--max-episodes", 1, "--idle-seconds", 2
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with (
        hub_server("my/secret-v0", "--registry", folder / "registry.yaml", *limits, token=TOKEN) as address,
        httpx.Client(base_url=address, headers=headers, timeout=60) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        assert [httpx.get(f"{address}/{path}").status_code for path in ("health", "envs")] == [200, 401]
        with pytest.raises(InvalidStatus):
            socket(client)
        assert client.post("/score", json=scoring("a" * 2**20)).status_code == 413
        assert client.post("/score", content=iter([b" " * 2**19] * 3)).status_code == 413

        slow = thread.submit(client.post, "/score", json=scoring("wait"))
        while not Path(folder, "waiting").exists():
            time.sleep(0.01)
        refused = client.post("/score", json=scoring("a"))
        Path(folder, "go").touch()
        assert (refused.status_code, refused.headers["Retry-After"], slow.result().status_code) == (429, "1", 200)

        first = client.post("/reset").json()["observation"]["episode_id"]
        assert client.post("/reset").status_code == 429
        time.sleep(2.1)
        assert client.get("/state", params={"episode_id": first}).status_code == 404
        with socket(client, additional_headers=headers) as connection:
            assert "idle" in json.loads(connection.recv())["data"]["message"]
        assert client.post("/reset").status_code == 200


def test_reasons_are_sent_only_when_asked_for(client, folder):
    with hub_server("my/secret-v0", "--registry", folder / "registry.yaml", "--reasons") as address:
        told = httpx.post(f"{address}/score", json=scoring("a"), timeout=60, trust_env=False)
    assert told.json()["results"][0]["verdicts"][0]["reason"] == "it is swordfish"
    assert "swordfish" not in client.post("/score", json=scoring("a")).text
