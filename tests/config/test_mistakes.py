"""All of a config's mistakes come at once, and nothing else does."""

import json

import pytest

from gateway.config.load import BadConfig, load_config
from tests.support.gateway import run_command


def mistakes(tmp_path, text):
    (path := tmp_path / "config.toml").write_text(text)
    with pytest.raises(BadConfig) as raised:
        load_config(path)
    return [line.removeprefix(f"{path}: ") for line in str(raised.value).splitlines()]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (
            "gateway.lisen = 1\nlimits.card_secs = 0\nrouting.explore = 2",
            "gateway.lisen limits.card_secs routing.explore",
        ),
        # Rules that span keys are judged beside a wrong key, in its table or another.
        (
            "gateway = { wait_secs = '1', tls_key = 'k', database = 'postgres://a' }",
            "gateway.wait_secs gateway.tls_cert gateway.node callers",
        ),
        ("callers.a = { token = 't', operator = 1 }\ncallers.b.token = 't'", "callers.a.operator callers.b.token"),
        (
            "delegates.a = { url = 'a', signing = 'hmac', quality = 2 }",
            "delegates.a.quality delegates.a.signing delegates.a.url",
        ),
        (
            "delegates.a = { agent = 'echo', permissions = { read = 1, x = 'ask' } }",
            "delegates.a.permissions.read delegates.a.permissions.x",
        ),
        (
            "delegates.a = { agent = 'echo', mcp_servers = ['b'], options.mode = 'plan' }",
            "delegates.a.mcp_servers delegates.a.options.mode",
        ),
        ("mcp_servers.a = {}\nmcp_servers.b = { url = 'http://b', env.K = 'v' }", "mcp_servers.a mcp_servers.b.env"),
        ("mcp_servers.ldp-gateway.url = 'http://a'", "mcp_servers.ldp-gateway"),
        ("presets.a.mcp_servers = ['b']", "presets.a.mcp_servers"),
        (
            "delegates.a = { agent = 'echo', options.a = 1, rules = [{ kind = 'read' }, { decison = 'ask' }] }",
            "delegates.a.options.a delegates.a.rules.1.decision delegates.a.rules.2.decison",
        ),
        ("webhooks.a = {}", "webhooks.a.url webhooks.a.secret"),
        # What only follows from a mistake is not another.
        ("callers.a.tokn = 't'", "callers.a.tokn"),
        ("callers.a.token = { env = 'LDP_UNSET' }", "callers.a.token"),
        ("callers.a = { token = 't', budget = { max_tokens = -1 } }", "callers.a.budget.max_tokens"),
        ("gateway = 1\ncallers.a.cert_name = 'a'", "gateway"),
        ("gateway = { tls_cert = 1, tls_key = 'k' }", "gateway.tls_cert"),
        ("gateway.allowed_hosts = [1, 2]", "gateway.allowed_hosts"),
        ("delegates.a = { ulr = 'http://a', secret = 's' }", "delegates.a.ulr"),
        ("delegates.a.comand = ['a']", "delegates.a.comand"),
        ("delegates.a.url = 1", "delegates.a.url"),
        ('"a\\nb" = 1', "a\\nb"),
    ],
)
def test_each_mistake_has_one_line(tmp_path, text, keys):
    assert sorted(line.partition(": ")[0] for line in mistakes(tmp_path, text)) == sorted(keys.split())


def test_a_variable_is_named_in_place_of_its_key(tmp_path, monkeypatch):
    monkeypatch.setenv("LDP_GATEWAY_LIMITS_BODY_BYTES", "many")
    monkeypatch.setenv("LDP_GATEWAY_WAIT_SECS", "2.5")
    lines = mistakes(tmp_path, "gateway = { wait_secs = 'outranked', metrics = 1 }")
    assert [line.partition(": ")[0] for line in lines] == ["gateway.metrics", "LDP_GATEWAY_LIMITS_BODY_BYTES"]


def test_no_secret_is_repeated(tmp_path):
    text = """
        gateway = { database = "mysql://u:hunter2@h", proxy = "u:hunter2@h", private_key = "hunter2" }
        callers.a = { token = "hunter2é", secret = ["hunter2"], tokn = "hunter2" }
        delegates.a = { url = "http://u:hunter2@h", token = { value = "hunter2" } }
        delegates.b = { agent = "echo", env = "KEY=hunter2" }
        webhooks.a = { url = "hunter2", secret = "whsec_hunter2aa" }
    """
    lines = mistakes(tmp_path, text)
    assert (len(lines), [line for line in lines if "hunter2" in line]) == (11, [])


async def test_check_gives_a_finding_for_each_mistake(tmp_path):
    (path := tmp_path / "config.toml").write_text(
        "callers.a.token = { file = 'absent' }\ndelegates.a = { agent = 'claude', model = 'opus' }\nlimits.git_secs = 0"
    )
    status, out, said = await run_command("check", "--json", "--config", path, home=tmp_path)
    fixes = {one["detail"].split(": ")[1]: one["fix"] for one in json.loads(out)["findings"]}
    assert (status, sorted(fixes)) == (2, ["callers.a.token", "delegates.a.model", "limits.git_secs"])
    assert fixes["delegates.a.model"].startswith("choose a model")
    assert [str(path) in line for line in said.splitlines()] == [True] * 3
