"""A model split over two ggml-rpc-servers, with Ferry in the client, the servers, or both."""

import contextlib
import re
from collections import Counter
from pathlib import Path

import pytest

from ..engine.harness import HERE, NO_GRAPH_REUSE, Side, flags
from ..engine.sanitizer import SANITIZE
from ..engine.workloads import GROWING, HOST_EXPERTS, PARTIAL, RESIDENT, SAVED_STATE, logits_hash
from .servers import serving, wait_until
from .support import check_no_race, completion, sanitized

EXIT_ON_TERM = Path(__file__).with_name("exit_on_term.cpp")
# With a link between the servers, the first would listen on every interface.
NO_SERVER_LINK = {"GGML_RPC_NO_COMM": "1"}


@pytest.fixture(scope="module", autouse=True)
def rpc_backend(engine, tools):
    """ggml looks for backends in the working directory."""
    link = engine.scratch / "libggml-rpc.so"
    link.symlink_to(tools / link.name)
    yield
    link.unlink()


def simulated(engine, side, devices):
    """Stock is right only on devices that block."""
    return engine.simulated(devices, "late" if side is Side.FERRY else "blocking")


def wait_until_idle(server):
    """Only then can it exit from a signal handler."""
    wait_until(lambda: server.log.endswith("Client connection closed\n"), server.process)


@pytest.fixture
def run(engine, tools):
    """Starts two servers with `remote` devices each, and runs `command(endpoints)` on them."""

    def run(client, servers, command, remote="discrete", local="", settings=None, launcher=()):
        server = [*launcher, tools / "ggml-rpc-server", *flags(threads=1)]
        preload = {"LD_PRELOAD": str(engine.library(EXIT_ON_TERM))}
        there = {**simulated(engine, servers, remote), **SANITIZE, **preload}
        here = {**simulated(engine, client, local), **NO_SERVER_LINK, **(settings or {})}
        with contextlib.ExitStack() as stack:
            started = [stack.enter_context(serving(engine, servers, server, there)) for _ in "ab"]
            words = command(",".join(each.endpoint for each in started))
            if client is Side.FERRY:
                result = sanitized(engine, words, here)
            else:
                result = engine.run(client, words, here)
            for each in started:
                wait_until_idle(each)
        if servers is Side.FERRY:
            for each in started:
                check_no_race(each.log)
        return result

    return run


def logits(engine, work, devices="RPC0,RPC1", **options):
    command = work.command(engine, "")
    return lambda servers: [*command, *flags(servers=servers, devices=devices, **options)]


def assert_equals_stock(run, command, client=Side.FERRY, servers=Side.FERRY, **setup):
    stock = run(Side.STOCK, Side.STOCK, command, **setup)
    assert logits_hash(run(client, servers, command, **setup)) == logits_hash(stock)


@pytest.mark.parametrize("reuse", [{}, NO_GRAPH_REUSE], ids=["reused", "rebuilt"])
@pytest.mark.parametrize("remote", ["", "discrete"], ids=["cpu", "gpu"])
@pytest.mark.parametrize("work", [RESIDENT, PARTIAL, GROWING, HOST_EXPERTS, SAVED_STATE], ids=str)
def test_logits_equal_stock(engine, run, work, remote, reuse):
    assert_equals_stock(run, logits(engine, work), remote=remote, settings=reuse)


@pytest.mark.parametrize(
    ("client", "servers"),
    [(Side.FERRY, Side.STOCK), (Side.STOCK, Side.FERRY)],
    ids=["client", "servers"],
)
def test_ferry_on_one_side_only(engine, run, client, servers):
    assert_equals_stock(run, logits(engine, RESIDENT), client, servers)


@pytest.mark.parametrize("devices", ["RPC0,RPC1,SIM0", "SIM0,RPC0,RPC1"])
def test_beside_a_local_gpu(engine, run, devices):
    assert_equals_stock(run, logits(engine, RESIDENT, devices), local="integrated")


def test_two_devices_in_each_server(engine, run):
    command = logits(engine, RESIDENT, "RPC0,RPC1,RPC2,RPC3")
    assert_equals_stock(run, command, remote="discrete,discrete")


def test_servers_whose_buffers_have_the_same_addresses(engine, run):
    launcher = ["setarch", "--addr-no-randomize"]
    assert_equals_stock(run, logits(engine, RESIDENT), remote="", launcher=launcher)


def test_split_by_tensor(engine, run):
    assert_equals_stock(run, logits(engine, RESIDENT, by_tensor=1))


@pytest.mark.parametrize("work", [RESIDENT, PARTIAL, HOST_EXPERTS], ids=str)
def test_the_client_sends_stocks_requests(engine, run, work):
    def requests(client):
        command = logits(engine, work, verbose=1)
        log = run(client, Side.STOCK, command, settings={"GGML_RPC_DEBUG": "2"}).stderr
        sent = Counter(re.findall(r"\[work\] (\w+) \(in", log))
        # Budgets ask for this while the model loads.
        del sent["GET_DEVICE_MEMORY"]
        return sent

    stock = requests(Side.STOCK)
    assert stock["GRAPH_RECOMPUTE"] > 0
    assert requests(Side.FERRY) == stock


def test_text_equals_stock(engine, run, real_model):
    def command(servers):
        return completion(engine, real_model, rpc=servers)

    # With the CPU backend linked in, `--rpc` is parsed before any other backend is loaded.
    loader = {"LD_PRELOAD": str(engine.library(HERE / "load_devices.cpp"))}
    stock, ferry = (run(side, side, command, settings=loader) for side in Side)
    assert ferry.stderr.count("] model buffer size") == 2
    assert "pipeline parallelism enabled" in ferry.stderr
    assert ferry.stdout == stock.stdout
    assert "Martha Quill" in ferry.stdout
