"""The files in deploy/: nginx and promtool for real, and the names that the others rely on."""

import asyncio
import re
import ssl
import subprocess
import tomllib

import aiohttp
import psutil
import pytest
import trustme
import yaml
from prometheus_client.parser import text_string_to_metric_families

from gateway.client import Client
from tests.links.ldp.test_chains import new_key
from tests.support.delegate import failed
from tests.support.gateway import CALLERS, free_port, run_command
from tests.support.service import ROOT, program
from tests.support.waiting import until

DEPLOY = ROOT / "deploy"


class Nginx:
    """deploy/nginx.conf, with this test's ports and certificate."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"https://127.0.0.1:{self.port}/ldp-gateway"
        self.ca, authority = folder / "ca.pem", trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")

    async def start(self, gateway):
        site = (DEPLOY / "nginx.conf").read_text().replace("127.0.0.1:8090", gateway.url.removeprefix("http://"))
        site = re.sub(r"/etc/ssl/[^;]+", str(self.folder / "server.pem"), site)
        site = site.replace("listen 443", f"listen 127.0.0.1:{self.port}")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (config := self.folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {scratch}\n{site} }}"
        )
        command = [program("nginx"), "-p", self.folder, "-c", config, "-e", "stderr"]
        self.process = await asyncio.create_subprocess_exec(*command)
        await until(lambda: psutil.Process(self.process.pid).net_connections())


@pytest.fixture
async def nginx(tmp_path_factory):
    yield (proxy := Nginx(tmp_path_factory.mktemp("nginx")))
    if proxy.process:
        proxy.process.kill()
        await proxy.process.wait()


async def test_events_ldp_and_links_work_under_nginxs_prefix(launch, agent, nginx, tmp_path):
    (back_key, back_public), (front_key, front_public) = [await new_key(tmp_path, name) for name in ("back", "front")]
    callers = CALLERS | {"front": {"id": "front", "signing": "full", "public_key": front_public}}
    settings = {"public_url": nginx.url, "private_key": back_key}
    gateway = await launch(agent.settings(), gateway=settings, callers=callers)
    await nginx.start(gateway)
    tls = ssl.create_default_context(cafile=nginx.ca)

    async with Client(nginx.url, "alice-token", tls=tls) as client, asyncio.timeout(30):
        # The agent goes on only when its first words have come through, so a buffer would hold both for good.
        task = await client.submit("work", f"say('one'); wait_for({str(tmp_path / 'go')!r}); say('two')", id="a/b c?")
        texts = []
        async for event in client.events(task.session, task=task.id):
            if event.kind == "text":
                texts.append(event.data["text"])
                (tmp_path / "go").touch()
        assert (texts, (await client.task("a/b c?")).state) == (["one", "two"], "completed")

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as http:
        assert (await (await http.get(f"{nginx.url}/ldp/identity")).json())["endpoint"] == nginx.url
        assert (await http.get(f"{nginx.url}/metrics")).status == 404

    # Whole-message signatures cover the URL, prefix and all.
    upstream = {"url": nginx.url, "tls_ca": str(nginx.ca), "signing": "full", "public_key": back_public}
    front = await launch(upstream, gateway={"id": "front", "private_key": front_key})
    assert (await front.run("say('relayed')"))["output"]["text"] == "relayed"
    _, link, _ = await run_command("console", "--config", gateway.config_path, home=gateway.folder)
    assert link.startswith(f"{nginx.url}/console#code=")


async def test_the_pod_probes_only_what_is_served(launch, delegate):
    pod, sidecar = yaml.safe_load((DEPLOY / "pod.yaml").read_text()), (ROOT / "conf/sidecar.toml").read_text()
    [container] = pod["spec"]["initContainers"]
    gateway = await launch(delegate.settings(), env={one["name"]: one["value"] for one in container["env"]})
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert (await gateway.get(container[probe]["httpGet"]["path"], who=None)).status == 200
    config = tomllib.loads(sidecar)
    assert config["limits"]["drain_secs"] < pod["spec"]["terminationGracePeriodSeconds"]
    reached_at = [pod["spec"]["containers"][0]["env"][0]["value"], f"0.0.0.0:{container['ports'][0]['containerPort']}"]
    assert config["gateway"]["listen"] == reached_at


def promtool(*arguments, given=None):
    ran = subprocess.run([program("promtool"), *arguments], input=given, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def series_in(text):
    """Without the labels that Prometheus adds, or that are empty."""
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    return {
        (one.name, *sorted((key, value) for key, value in one.labels.items() if value and key != "instance"))
        for one in samples
    }


async def test_every_alert_fires_on_series_that_a_gateway_serves(launch, delegate):
    promtool("check", "rules", "--lint-fatal", DEPLOY / "alerts.yaml")
    promtool("test", "rules", DEPLOY / "alerts_test.yaml")
    [group], tests = [
        yaml.safe_load((DEPLOY / f"{name}.yaml").read_text())[key]
        for name, key in (("alerts", "groups"), ("alerts_test", "tests"))
    ]
    fired = {one["alertname"] for test in tests for one in test["alert_rule_test"] if one["exp_alerts"]}
    assert fired == {rule["alert"] for rule in group["rules"]}

    gateway = await launch(delegates={"coder": delegate.settings(), "writer": delegate.settings()})
    await gateway.run("work", delegate="coder")
    for code in ("REQUEST_TIMEOUT", "ITS_OWN"):
        delegate.on["TASK_SUBMIT"] = lambda asked, code=code: failed(asked, code)
        await gateway.run("work", delegate="coder")
    served = (await gateway.get("/metrics", who=None))["bytes"].decode()
    promtool("check", "metrics", given=served)
    given = [one["series"] for test in tests for one in test["input_series"] if not one["series"].startswith("up{")]
    assert series_in("".join(f"{series} 1\n" for series in given)) - series_in(served) == set()
