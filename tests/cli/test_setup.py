"""`init`, `check`, and the examples in conf/."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from gateway.cli import COMMANDS
from gateway.config.load import load_config
from tests.support import confine
from tests.support.gateway import COMMAND, bare_environment, run_command
from tests.support.repository import Repository
from tests.support.service import ROOT, program, write_config


async def checked(config, home):
    status, out, _ = await run_command("check", "--json", "--config", config, home=home)
    report = json.loads(out)
    assert report["ok"] == (status == 0)
    return status, {(one["subject"].rpartition(".")[2], one["step"]): one for one in report["findings"]}


async def test_init_writes_a_config_that_passes_check_and_overwrites_nothing(tmp_path):
    status, out, _ = await run_command("init", home=tmp_path)
    path = Path(out.strip())
    secrets = {file: file.read_text() for file in (path.parent / "secrets").iterdir()}
    assert (status, len(set(secrets.values())), {file.stat().st_mode & 0o777 for file in secrets}) == (0, 3, {0o600})
    assert not any(secret.strip() in path.read_text() for secret in secrets.values())
    status, out, _ = await run_command("check", home=tmp_path)
    assert (status, out.count("delegates.echo"), str(path) in out) == (0, 3, True)

    path.write_text("mine")
    status, _, said = await run_command("init", home=tmp_path)
    assert (status, path.read_text(), said.count("\n")) == (2, "mine", 1)
    path.unlink()
    (tmp_path / "bin/qwen").touch(0o755)
    assert (await run_command("init", home=tmp_path))[0] == 0
    assert {file: file.read_text() for file in secrets} == secrets
    assert [delegate.name for delegate in load_config(path).delegates] == ["qwen", "echo"]

    # What it offers in comments is valid too.
    path.write_text(
        re.sub(r"(?m)^# (\[|\w+ = )", r"\1", path.read_text()).replace('{ env = "REVIEWER_SECRET" }', '"s"')
    )
    assert load_config(path).project("app")


async def test_the_system_config_needs_the_credentials_and_folders_that_the_unit_gives(tmp_path):
    path, unit = tmp_path / "config.toml", ROOT / "systemd/ldp-gateway.service"
    assert (await run_command("init", "--system", "--config", path, home=tmp_path))[0] == 0
    names = re.findall(r'credential = "(.+?)"', path.read_text())
    assert confine.setting(unit, "LoadCredential") == [f"{name}:/etc/ldp-gateway/secrets/{name}" for name in names]
    assert sorted(names) == sorted(file.name for file in (tmp_path / "secrets").iterdir())
    settings = tomllib.loads(path.read_text())["gateway"]
    given = {f"/var/lib/{name}" for name in confine.setting(unit, "StateDirectory")}
    assert {settings["state_dir"], settings["workspace_dir"]} < given
    assert [settings["listen"]] == confine.setting(unit.with_suffix(".socket"), "ListenStream")


async def test_check_tries_everything_beside_a_running_gateway_and_sends_no_task(launch, delegate, agent, repo):
    delegates = {"ldp": delegate.settings(), "acp": agent.settings(mode="careful")}
    gateway = await launch(delegates=delegates, projects=repo.as_project)
    before = repo.state()
    status, found = await checked(gateway.config_path, gateway.folder)
    steps = [("ldp", "card"), ("ldp", "handshake"), ("acp", "spawn"), ("acp", "login"), ("acp", "asking")]
    assert (status, {found[step]["result"] for step in [*steps, ("app", "repository")]}) == (0, {"ok"})
    assert [message["body"]["type"] for message in delegate.received] == ["HELLO", "SESSION_PROPOSE", "SESSION_CLOSE"]
    assert delegate.received[0]["from"] == gateway.logged("ready")[0]["id"]
    assert (agent.got("session/set_mode")[0]["params"]["modeId"], agent.prompts()) == ("careful", [])
    assert (repo.state(), (gateway.folder / "work").exists()) == (before, False)


async def test_check_names_each_failure_and_its_fix(tmp_path, delegate, spare, agent, repo, closed_port):
    delegate.secret, spare.card["trust_domain"] = "another", {"name": "strangers"}
    (tmp_path / "file").touch()
    (tmp_path / "empty").mkdir()
    Repository(tmp_path / "empty").git("init", "-b", "main")
    leaky = {
        "KEY": "sk-very-secret",
        "ON_INITIALIZE": "print('bad key', os.environ['KEY'], file=sys.stderr); os._exit(3)",
    }
    config = write_config(
        tmp_path,
        gateway={"state_dir": "file/state", "workspace_dir": "work", "tls_cert": "file"},
        delegates={
            "away": {"url": f"http://127.0.0.1:{closed_port}"},
            "mismatched": delegate.settings(),
            "foreign": spare.settings(),
            "absent": {"command": ["no-such-agent"]},
            "crashing": agent.settings(leaky),
            "anonymous": agent.settings({"ON_NEW": "fail(-32000)"}),
            "stubborn": agent.settings({"ON_SET_MODE": "fail(-32602)"}, mode="careful"),
            "unknown": agent.settings(mode_warning=True),
            "recognised": agent.settings(
                {"NAME": "opencode", "ON_NEW": "send(method='_ldp_gateway/loaded')"}, mode_warning=True
            ),
            "unplugged": agent.settings({"NAME": "opencode"}),
        },
        projects={"plain": {"path": "."}, "empty": {"path": "empty"}, "based": {"path": str(repo.path), "base": "x"}},
    )
    status, found = await checked(config, tmp_path)
    fixes = {
        ("state_dir", "write"): "gateway.state_dir",
        ("tls_cert", "load"): "",
        ("away", "card"): "start the delegate",
        ("mismatched", "handshake"): "`secret`",
        ("foreign", "card"): "add that domain",
        ("absent", "spawn"): "install it",
        ("crashing", "spawn"): "by hand",
        ("anonymous", "login"): "log in",
        ("stubborn", "asking"): "`mode`",
        ("plain", "repository"): "`path`",
        ("empty", "repository"): "first commit",
        ("based", "repository"): "`base`",
    }
    assert (status, {key for key, one in found.items() if one["result"] == "failed"}) == (1, set(fixes))
    assert [key for key, fix in fixes.items() if fix not in found[key]["fix"]] == []
    assert "bad key [redacted]" in found["crashing", "spawn"]["detail"]
    assert [found[name, "asking"]["result"] for name in ("unknown", "recognised")] == ["warning", "ok"]
    assert "--pure" in found["unplugged", "asking"]["fix"]

    config.write_text("[delegates.a]\ncommand = ['no-such-agent']")
    status, out, _ = await run_command("check", "--config", config, home=tmp_path)
    assert (status, "fix: install it" in out) == (1, True)
    config.write_text("[gateway]\nlisen = 1")
    status, found = await checked(config, tmp_path)
    assert (status, "lisen" in found["config", "valid"]["detail"]) == (2, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
async def test_root_checks_as_the_services_user_with_its_credentials(tmp_path):
    with tempfile.TemporaryDirectory() as name:  # which that user can reach, unlike pytest's
        (folder := Path(name)).chmod(0o755)
        for private in ("secrets", "state"):
            (folder / private).mkdir(0o700)
        shutil.chown(folder / "state", 65534, 65534)
        for secret in "ab":
            (folder / "secrets" / secret).write_text(secret)
        callers = {"a": {"token": {"credential": "a"}}, "b": {"token": {"file": "secrets/b"}}}
        config = write_config(folder, gateway={"state_dir": "state"}, callers=callers)
        status, _, said = await run_command("check", "--config", config, home=tmp_path)
    assert (status, "acting as" in said) == (2, True)
    assert re.search(r"callers\.b\.token: cannot read .*Permission denied", said)


@pytest.mark.parametrize("example", sorted((ROOT / "conf").glob("*.toml")), ids=lambda path: path.stem)
def test_each_example_loads(example, tmp_path, monkeypatch):
    text = example.read_text().replace("/run/secrets/ldp-gateway/", "secrets/")
    (tmp_path / "secrets").mkdir()
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "secrets"))
    for name in re.findall(r'(?:file = "secrets/|credential = ")(.+?)"', text):
        (tmp_path / "secrets" / name).write_text(name)
    for name in re.findall(r'{ env = "(.+?)"', text):
        monkeypatch.setenv(name, name.lower())
    (path := tmp_path / "config.toml").write_text(text)
    config = load_config(path)
    assert [delegate.name for delegate in config.delegates] == list(tomllib.loads(text)["delegates"])
    assert any(caller.operator for caller in config.callers)


@pytest.mark.slow
def test_bash_completes_commands_verbs_and_options(tmp_path):
    script = """
        eval "$(_LDP_GATEWAY_COMPLETE=source_bash ldp-gateway)"
        for line in "se" "sessions ex" "check --j"; do
            COMP_WORDS=(ldp-gateway $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _ldp_gateway_completion ldp-gateway; echo "${COMPREPLY[@]}"
        done
    """
    env = bare_environment(tmp_path)
    for command in (COMMAND, program("env")):
        (tmp_path / "bin" / Path(command).name).symlink_to(command)
    completed = subprocess.run([program("bash"), "-c", script], env=env, capture_output=True, text=True)
    assert completed.stdout.splitlines() == ["serve send sessions", "export", "--json"]


def test_help_imports_no_command_and_serve_no_other_and_every_command_loads():
    script = f"""if True:
        import sys
        from gateway.cli import app
        for words in [[], ["serve"], *([name] for name in {list(COMMANDS)})]:
            assert app([*words, "--help"], standalone_mode=False) == 0
            print(*sorted(name for name in sys.modules if name.startswith(("gateway.", "aiohttp"))), file=sys.stderr)
    """
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stderr.splitlines()[:2] == [
        "gateway.cli",
        "gateway.cli gateway.cli.command gateway.cli.prefixes gateway.cli.serve gateway.cli.terminal",
    ]
