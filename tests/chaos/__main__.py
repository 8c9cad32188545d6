import argparse
import asyncio
import pickle
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests import chaos
from tests.chaos.checker import violations
from tests.chaos.evidence import gather
from tests.chaos.storm import Storm
from tests.chaos.world import World

SHOWN_PER_RULE = 10


async def main(kills, nodes, seed, mount):
    folder = Path(tempfile.mkdtemp(prefix="ldp-chaos-")).resolve()
    print(f"The faults are listed in {folder}/faults.txt as they come.", flush=True)
    async with World.open(folder, seed, nodes=nodes, mount=mount) as world:
        storm = Storm(world, seed)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, storm.calm)
        await storm.rage(kills)
        evidence = await gather(world)
        if found := violations(evidence):
            (folder / "evidence.pickle").write_bytes(pickle.dumps(evidence))
            shutil.make_archive(folder / "disk-at-the-end", "tar", world.disk.path)
    for name, count in sorted((world.tally + evidence.tally()).items()):
        print(f"{count:8} {name}")
    for rule, cases in found.items():
        print(f"BROKEN {len(cases)} times: {rule}", *cases[:SHOWN_PER_RULE], sep="\n    ")
    if found:
        print(f"The ledger, the logs, the evidence and the repositories are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("Every rule held.")
    return 0


parser = argparse.ArgumentParser(description=chaos.__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--nodes", type=int, default=1, help="more than one share a PostgreSQL")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--no-mount", dest="mount", action="store_false", help="limit file sizes instead of using a tmpfs")
sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
