"""The unmodified reference SDK as a delegate: `sdk_delegate.py PORT SECRET`."""

import sys

from ldp_protocol import LdpCapability, LdpDelegate, QualityMetrics


class Echo(LdpDelegate):
    async def handle_task(self, skill, input_data, task_id):
        if input_data == "raise":
            raise RuntimeError("the handler failed")
        return {"echo": input_data}, 0.9


Echo(
    delegate_id="ldp:delegate:sdk",
    name="Echo",
    model_family="test",
    model_version="7",
    capabilities=[LdpCapability(name="work", quality=QualityMetrics(quality_score=0.8))],
    signing_secret=sys.argv[2],
).run(host="127.0.0.1", port=int(sys.argv[1]))
