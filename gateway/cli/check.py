"""`ldp-gateway check`."""

import asyncio
import os
import tempfile
from pathlib import Path

import typer

from gateway import logs
from gateway.cli.command import ConfigPath, Json
from gateway.cli.host import read_config_as_gateway
from gateway.cli.terminal import BAD_USAGE, WORK_FAILED, fail, note, one_line, print_json
from gateway.config.keys import server_context
from gateway.config.load import BadConfig
from gateway.config.schema import Config, GatewaySettings
from gateway.confinement.sandboxes import Sandboxes
from gateway.links.acp.pool import ProcessPool
from gateway.links.probe import try_delegate
from gateway.model.codes import SetupError
from gateway.model.findings import Finding
from gateway.processes.keepers import Keepers
from gateway.store.probe import stored_id
from gateway.workspaces.git import Git
from gateway.workspaces.probe import try_project

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_ID_BEFORE_FIRST_START = "ldp:delegate:gateway-check"


def check(config: ConfigPath = None, json: Json = False) -> None:
    """Validate the config, then try each delegate and project. No task is sent, and the gateway may be running.

    Exits 0 if nothing failed, 1 if something did, and 2 if the config cannot be used.
    """
    logs.configure("error")
    try:
        loaded = read_config_as_gateway(config)
    except SetupError as error:
        if json:
            print_json({"ok": False, "findings": _mistakes(error)})
        fail(str(error), BAD_USAGE)
    findings = [Finding("config", "valid", "ok", str(loaded.path or "there is no file, so the defaults apply"))]
    findings += _try_certificate(loaded.gateway)
    findings += [_try_folder(key, getattr(loaded.gateway, key)) for key in ("state_dir", "workspace_dir")]
    findings += asyncio.run(_try_peers(loaded))
    failures = sum(finding.result == "failed" for finding in findings)
    if json:
        print_json({"ok": not failures, "findings": findings})
    else:
        _print(findings)
    if failures:
        fail(f"{failures} of {len(findings)} checks failed", WORK_FAILED)
    note("nothing failed; a provider's key is put to the test only by a task")


def _mistakes(error: SetupError) -> list[Finding]:
    if isinstance(error, BadConfig):
        return [Finding("config", "valid", "failed", problem, fix) for problem, fix in error.mistakes]
    return [Finding.failure("config", "valid", str(error), "correct it")]


def _try_certificate(settings: GatewaySettings) -> list[Finding]:
    if not settings.tls_cert:
        return []
    try:
        server_context(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
    except ValueError as error:
        return [Finding.failure("gateway.tls_cert", "load", str(error), "correct the `tls_` keys")]
    return [Finding("gateway.tls_cert", "load", "ok", str(settings.tls_cert))]


def _try_folder(key: str, path: Path) -> Finding:
    """One that is not there yet is left for the gateway to make, so that it has the right owner."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        fix = f"give the gateway's user a folder there, or change gateway.{key}"
        return Finding(f"gateway.{key}", "write", "failed", f"cannot write in {nearest}: {error.strerror}", fix)
    return Finding(f"gateway.{key}", "write", "ok", str(path))


async def _try_peers(config: Config) -> list[Finding]:
    try:
        made_id = await stored_id(config)
        store = [Finding("gateway.database", "connect", "ok", "PostgreSQL answers")] if config.gateway.database else []
    except SetupError as error:
        made_id, store = None, [Finding.failure("gateway.database", "connect", str(error), "correct gateway.database")]
    sender = config.gateway.id or made_id or _ID_BEFORE_FIRST_START
    # A folder and a lease of its own, as the gateway's may be in use.
    with tempfile.TemporaryDirectory(prefix="ldp-check-") as scratch, tempfile.TemporaryFile() as lease:
        sandboxes = Sandboxes(config, Path(scratch, "lines"), scratch=Path(scratch))
        pool = ProcessPool(config, Keepers(Path(scratch, "keepers")), sandboxes, is_daemon=False)
        git = Git(config.limits.git_secs, lease.fileno())
        delegates = await asyncio.gather(
            *(try_delegate(settings, config, sender, pool, Path(scratch)) for settings in config.delegates)
        )
        projects = [await asyncio.to_thread(try_project, project, git) for project in config.projects]
    return store + [finding for findings in delegates for finding in findings] + projects


def _print(findings: list[Finding]) -> None:
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        result = typer.style(f"{finding.result:7}", fg=_COLOURS[finding.result])
        typer.echo(f"{result}  {finding.subject:{width}}  {finding.step}: {one_line(finding.detail, 3000)}")
        if finding.fix:
            typer.echo(f"{'':{width + 11}}fix: {one_line(finding.fix, 3000)}")
