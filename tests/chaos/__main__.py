import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from tests import chaos
from tests.chaos.checker import violations
from tests.chaos.evidence import gather
from tests.chaos.world import World

SHOWN_PER_RULE = 10


async def main(kills, seed, mount):
    folder = Path(tempfile.mkdtemp(prefix="ldp-chaos-")).resolve()
    async with World.open(folder, seed, mount=mount) as world:
        await world.storm(kills)
        evidence = await gather(world)
        if found := violations(evidence):
            await world.gateway.stop()
            shutil.copytree(world.disk.path / "state", folder / "state-at-the-end")
    for name, count in sorted((world.tally + evidence.tally()).items()):
        print(f"{count:8} {name}")
    for rule, cases in found.items():
        print(f"BROKEN {len(cases)} times: {rule}", *cases[:SHOWN_PER_RULE], sep="\n    ")
    if found:
        print(f"The ledger, the store and the repository are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("Every rule held.")
    return 0


parser = argparse.ArgumentParser(description=chaos.__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--no-mount", dest="mount", action="store_false", help="limit file sizes instead of using a tmpfs")
sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
