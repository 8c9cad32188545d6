from pathlib import Path

import pytest

from gateway.config.load import load_config
from gateway.model.codes import SetupError

GOOD = '[gateway]\nstate_dir = "state"\n[callers.a]\nid = "*"\nsecret = { file = "a.secret" }\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_load_however_an_editor_saved_them(tmp_path, encoding):
    (tmp_path / "a.secret").write_text("s3cret\n", encoding, newline="\r\n")
    (path := tmp_path / "config.toml").write_text(GOOD, encoding, newline="\r\n")
    config = load_config(path)
    assert (config.callers[0].signing_key, config.gateway.state_dir) == (b"s3cret", tmp_path / "state")
    assert "s3cret" not in repr(config)


@pytest.mark.parametrize(
    ("text", "key", "fix"),
    [
        ("[gateway]\nlisen = 1", "gateway.lisen", "did you mean `listen`"),
        ("[gateway]\nlisten = '8090'", "gateway.listen", "HOST:PORT"),
        ("[gateway]\nwait_secs = '25'", "gateway.wait_secs", "a number"),
        ("[gateway]\nlisten = '0.0.0.0:1'\nallow_anonymous = true", "gateway.allow_anonymous", "Unix socket"),
        ("[limits]\nbody_bytes = -1", "limits.body_bytes", "above 0"),
        ("[limits]\ntask_secs = nan", "limits.task_secs", "above 0"),
        ("[delegate.a]", "delegate", "did you mean `delegates`"),
        ("[delegates]\nurl = 'x'", "delegates.url", "[delegates.NAME]"),
        ("[delegates.a]", "delegates.a", "either `url`"),
        ("[delegates.a]\nurl = 'localhost:1'", "delegates.a.url", "http://"),
        ("[delegates.a]\ncommand = 'qwen --acp'", "delegates.a.command", "a list"),
        ("[delegates.a]\nagent = 'qwen'\npermissions = 'yes'", "delegates.a.permissions", '"allow"'),
        ("[delegates.a]\nagent = 'qwen'\npermissions = {write = 'allow'}", "delegates.a.permissions.write", "edit"),
        ("[callers.a]\nid = '*'", "callers.a", "`secret`"),
        ("[callers.a]\ntoken = ''", "callers.a.token", "give it a value"),
        ("[callers.a]\ntoken = { env = 'LDP_UNSET' }", "callers.a.token", "LDP_UNSET is not set"),
        ("[callers.a]\ntoken = { file = 'absent' }", "callers.a.token", "create it"),
        ("[callers.a]\ntoken = 't'\n[callers.b]\ntoken = 't'", "callers.b.token", "its own"),
        ("[delegates.a]\nurl = 'http://a'\ntls_ca = 'ca'", "delegates.a.url", "https://"),
        ("[callers.a]\ntoken = 't'\nbudget = {}", "callers.a.budget", "max_cost_usd"),
        ("[callers.a]\nid = '*'\nsigning = 'full'", "callers.a.signing", "public_key"),
        ("[gateway]\nprivate_key = 'x'", "gateway.private_key", "keygen"),
        ("[routing.skills.a]\nstrategy = 'best'", "routing.skills.a.strategy", '"balanced"'),
        ("[gateway]\nproxy = 'socks5://proxy:1'", "gateway.proxy", "http://"),
        ("[gateway]\nallow_anonymous = 1", "gateway.allow_anonymous", "true or false"),
        ("[gateway]\nsocket_mode = 660", "gateway.socket_mode", '"0660"'),
        ("[gateway]\nlisten = []", "gateway.listen", "an address"),
        ("[limits]\nbody_bytes = 25.0", "limits.body_bytes", "a whole number"),
        ("[limits]\ntask_secs = true", "limits.task_secs", "a number"),
        ("[[callers]]\ntoken = 't'", "callers", "[callers.NAME]"),
        ("[callers.'a b']\ntoken = 't'", "callers.a b", "letters"),
        ("[callers.a]\ntoken = 't'\nname = 'b'", "callers.a.name", "unknown key"),
        ("path = 'elsewhere'", "path", "unknown key"),
        ("[projects.a]", "projects.a.path", "add it"),
        ("[delegates.a]\ncommand = ['~no-such-user/a']", "delegates.a.command", "whole path"),
        ("[delegates.a]\nurl = 'http://a'\ncommand = ['a']", "delegates.a.command", "either `url`"),
        ("[delegates.a]\nagent = 'qwen'\nmodel = 'opus'", "delegates.a.model", "options = { model"),
        ("[delegates.a]\nagent = 'qwen'\noptions.effort = 1", "delegates.a.options.effort", "a string"),
        ("[delegates.a]\nagent = 'qwen'\nrules = 'allow'", "delegates.a.rules", "a table of decision"),
        ("[delegates.a]\nagent = 'qwen'\nrules = ['allow']", "delegates.a.rules.1", "a table of decision"),
        ("[delegates.a]\nagent = 'qwen'\nrules = [{ decision = 'yes' }]", "delegates.a.rules.1.decision", '"allow"'),
        ("[gateway\n", "line 1", "correct"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(tmp_path, text, key, fix):
    (path := tmp_path / "config.toml").write_text(text)
    with pytest.raises(SetupError) as raised:
        load_config(path)
    assert all(part in str(raised.value) for part in (str(path), key, fix))


def test_with_no_delegates_the_agents_on_path_are_offered(tmp_path, monkeypatch):
    (tmp_path / "qwen").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [delegate.name for delegate in load_config(None).delegates] == ["qwen", "echo"]


def test_the_example_loads(monkeypatch):
    for name in ("ORCHESTRATOR_SECRET", "REVIEWER_SECRET", "ADMIN_TOKEN"):
        monkeypatch.setenv(name, name.lower())
    config = load_config(Path(__file__).parents[2] / "conf/example.toml")
    assert [delegate.name for delegate in config.delegates] == ["reviewer", "coder", "echo"]
