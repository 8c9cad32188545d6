import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from gateway.config.json_schema import json_schema, schema_text
from gateway.config.load import BadConfig, load_config
from tests.support.gateway import run_command

CONF = Path(__file__).parents[2] / "conf"


async def test_the_committed_schema_is_current(tmp_path):
    status, out, _ = await run_command("schema", home=tmp_path)
    committed = json.loads((CONF / "config.schema.json").read_text())
    assert (status, json.loads(out)) == (0, committed), "run `ldp-gateway schema > conf/config.schema.json`"
    Draft202012Validator.check_schema(committed)


def test_every_key_is_described_there_and_in_the_manual():
    page = (CONF.parent / "docs/configuration.md").read_text()
    keys = [key for table in (json_schema(), *json_schema()["$defs"].values()) for key in table["properties"].items()]
    assert len(keys) > 100
    assert [name for name, rule in keys if not rule.get("description") or name not in page] == []


@pytest.mark.parametrize("example", sorted(CONF.glob("*.toml")), ids=lambda path: path.stem)
def test_each_example_fits(example):
    Draft202012Validator(json_schema()).validate(tomllib.loads(example.read_text()))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("gateway.listen = 'unix:a'", True),
        ("gateway.listen = ['unix:a', '[::1]:1']", True),
        ("gateway.wait_secs = 25", True),
        ("gateway.socket_mode = '660'", True),
        ("routing.skills.'any name'.hand_off = true", True),
        ("callers.'é.1' = { token = 't', budget = { max_cost_usd = 1 } }", True),
        ("delegates.a = { url = 'ldp://a', secret = { env = 'PATH' }, token = { file = 's' } }", True),
        ("delegates.a = { agent = 'echo', env.A = { credential = 's' }, permissions.read = 'allow' }", True),
        ("gateway.listen = 8090", False),
        ("gateway.wait_secs = '25'", False),
        ("gateway.socket_mode = '999'", False),
        ("limits.json_depth = 7", False),
        ("callers.a = { token = 't', name = 'a' }", False),
        ("callers.a.token = { env = 'PATH', file = 's' }", False),
        ("delegates.a = { url = 'http://a', agent = 'echo' }", False),
        ("delegates.a.agent = 'unheard-of'", False),
        ("delegates.a = { agent = 'echo', permissions.write = 'allow' }", False),
        ("projects.a.base = 'main'", False),
    ],
)
def test_the_schema_and_the_gateway_agree(tmp_path, monkeypatch, text, valid):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    (tmp_path / "s").write_text("s")
    (path := tmp_path / "config.toml").write_text(text)
    try:
        loads = bool(load_config(path))
    except BadConfig:
        loads = False
    assert (loads, Draft202012Validator(json_schema()).is_valid(tomllib.loads(text))) == (valid, valid)


async def test_init_points_editors_at_the_schema(tmp_path):
    _, out, _ = await run_command("init", home=tmp_path)
    text = (path := Path(out.strip())).read_text()
    assert (path.parent / text.splitlines()[0].removeprefix("#:schema ")).read_text() == schema_text()
    Draft202012Validator(json_schema()).validate(tomllib.loads(text))


def test_help_does_not_load_pydantic():
    program = """
import sys
from gateway.cli import app
app(["--help"], standalone_mode=False)
sys.exit(any(name.startswith("pydantic") for name in sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
