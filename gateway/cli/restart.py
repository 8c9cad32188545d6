"""`ldp-gateway restart`."""

from pathlib import Path

from gateway.cli.command import ConfigPath
from gateway.cli.terminal import WORK_FAILED, fail, safe

_UNDER_SYSTEMD = "under systemd, use `systemctl restart ldp-gateway`"


def restart(config: ConfigPath = None) -> None:
    """Restart a gateway that was started by hand, on the code now installed. No connection is refused meanwhile."""
    from gateway.cli.host import exit_on_setup_error, read_config
    from gateway.restart import control

    with exit_on_setup_error():
        state_dir = read_config(config, need_secrets=False).gateway.state_dir
    try:
        answer = control.ask(state_dir)
    except PermissionError:
        fail(f"only the user who owns {state_dir}, or root, may restart its gateway; {_UNDER_SYSTEMD}", WORK_FAILED)
    except OSError:
        fail(_why_nobody_listens(state_dir), WORK_FAILED)
    if answer is None:
        fail("the gateway ended before it was ready again; see its log, then run `ldp-gateway serve`", WORK_FAILED)
    if answer.problem:
        fail(answer.problem, WORK_FAILED)
    print(safe(f"restarted: ldp-gateway {answer.version} is ready"))


def _why_nobody_listens(state_dir: Path) -> str:
    from gateway.store.engine.folder import announced_url, is_held

    if not is_held(state_dir):
        return f"no gateway is running on {state_dir}; start one with `ldp-gateway serve`"
    if not announced_url(state_dir):
        return f"the gateway on {state_dir} is still starting, or is a single command; try again in a moment"
    return (
        f"the gateway on {state_dir} is too old for this command, or has logged `no_control_socket`; "
        f"stop it with SIGTERM and run `ldp-gateway serve`, or {_UNDER_SYSTEMD}"
    )
