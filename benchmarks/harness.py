"""Starting servers on loopback, and judging figures against their targets."""

import ctypes
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import psutil
from peers import SECRET


class Server:
    def __init__(self, process, port, start_secs):
        self.process = psutil.Process(process.pid)
        self.url = f"http://127.0.0.1:{port}"
        self.start_secs = start_secs
        self._cpu_clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(self._cpu_clock)) == 0

    def cpu_secs(self):
        """Of all its threads. /proc counts in steps of 10 ms, which is too coarse for a short round."""
        return time.clock_gettime(self._cpu_clock.value)

    def mib(self):
        return self.process.memory_info().rss / 2**20

    def peak_mib(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024


def answers_http(port):
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=30) as probe:
            probe.sendall(b"GET /readyz HTTP/1.0\r\n\r\n")
            return probe.recv(4) == b"HTTP"
    except OSError:
        return False


@contextmanager
def server(command_for_port, folder, python=sys.executable):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python, *map(str, command_for_port(port))]
    began = time.perf_counter()
    with open(folder / f"{port}.log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while not answers_http(port):
                assert process.poll() is None and time.perf_counter() < began + 60, Path(log.name).read_text()
                time.sleep(0.005)
            yield Server(process, port, time.perf_counter() - began)
        finally:
            process.terminate()


def peer(kind, folder, *arguments, python=sys.executable):
    return server(lambda port: [Path(__file__).with_name("peers.py"), kind, port, *arguments], folder, python)


def gateway(folder, tables, settings="", caller="", python=sys.executable):
    """Default settings: full durability, and logging on."""

    def command(port):
        folder.mkdir(exist_ok=True)
        (config := folder / "config.toml").write_text(
            f'gateway = {{ listen = "127.0.0.1:{port}", state_dir = "state", workspace_dir = "work"{settings} }}\n'
            f'callers.load = {{ id = "*", secret = "{SECRET}", token = "{SECRET}", operator = true{caller} }}\n{tables}'
        )
        # -P keeps the current folder off the path, so that `python` runs the gateway that it has installed.
        return ["-P", "-m", "gateway", "serve", "--config", config]

    return server(command, folder, python)


def relaying_to(upstream):
    return f'delegates.d = {{ url = "{upstream.url}", secret = "{SECRET}" }}'


def cpu_secs(servers):
    return sum(one.cpu_secs() for one in servers)


def tasks_ended(gateways):
    pages = [urlopen(one.url + "/metrics").read().decode() for one in gateways]
    return sum(float(count) for page in pages for count in re.findall(r"^ldp_gateway_tasks_total.* (.+)$", page, re.M))


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def interleaved(measure, subjects, rounds):
    """Each subject's results, by its name. They take turns, in either order, so that a noisy moment hits all alike."""
    results = {name: [] for name in subjects}
    for turn in range(rounds):
        for name in list(subjects)[:: -1 if turn % 2 else 1]:
            results[name].append(measure(subjects[name]))
    return results


def ratio(name, ours, theirs):
    """The median of the rounds' ratios. It is printed with its 95% confidence interval."""
    ratios = sorted(one / other for one, other in zip(ours, theirs, strict=True))
    outside = max(0, int(len(ratios) / 2 - len(ratios) ** 0.5))
    print(f"{name}: {median(ratios):.3f}, from {ratios[outside]:.3f} to {ratios[-1 - outside]:.3f}")
    return median(ratios)


def judge(*figures):
    """Print each (name, value, limit), and exit 1 if any is over."""
    for name, value, limit in figures:
        print(f"{name}: {value:.2f} (at most {limit}) {'ok' if value <= limit else 'MISSED'}")
    sys.exit(any(value > limit for _, value, limit in figures))
