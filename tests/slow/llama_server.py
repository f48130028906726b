"""llama-server with four slots, and its clients."""

import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

from ..engine.harness import flags
from .servers import PATIENCE, serving, wait_until

SLOTS = 4


def request(server, method, path, body=None):
    connection = http.client.HTTPConnection(server.endpoint, timeout=PATIENCE)
    with contextlib.closing(connection):
        connection.request(method, path, body)
        response = connection.getresponse()
        return response.status, json.load(response)


def complete_all(server, prompts, tokens):
    """Keeps every slot busy. Each prompt is computed from its start, at temperature 0."""

    def complete(prompt):
        body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "cache_prompt": False}
        status, reply = request(server, "POST", "/completion", json.dumps(body))
        assert status == 200, reply
        return reply

    with ThreadPoolExecutor(SLOTS) as clients:
        return list(clients.map(complete, prompts))


@contextlib.contextmanager
def llama_server(engine, tools, side, model, settings, **options):
    defaults = {"ctx_size": 1024 * SLOTS, "ubatch_size": 32, "cache_ram": 0, "threads": 1}
    arguments = flags(
        model=model, parallel=SLOTS, device="SIM0", gpu_layers=99, fit="off", **defaults | options
    )
    command = [tools / "llama-server", *arguments, "--offline", "--no-warmup"]
    with serving(engine, side, command, settings) as server:
        wait_until(lambda: request(server, "GET", "/health")[0] == 200, server.process)
        yield server
