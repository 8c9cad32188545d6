"""Which kind of link serves which settings. A new protocol is added here, and to `probe` and `model.delegates`."""

from gateway.config.schema import A2aDelegateSettings, Config, DelegateSettings, LdpDelegateSettings
from gateway.links.a2a.delegate import A2aDelegate
from gateway.links.acp.delegate import AcpDelegate
from gateway.links.acp.pool import ProcessPool
from gateway.links.ldp.delegate import LdpDelegate
from gateway.links.link import Delegate


def new_delegate(settings: DelegateSettings, config: Config, gateway_id: str, pool: ProcessPool) -> Delegate:
    if isinstance(settings, LdpDelegateSettings):
        return LdpDelegate(settings, config, gateway_id)
    if isinstance(settings, A2aDelegateSettings):
        return A2aDelegate(settings, config, gateway_id)
    return AcpDelegate(settings, config, pool, config.gateway.workspace_dir)
