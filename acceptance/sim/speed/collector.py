"""The harness's side of the facts row, as a process that imports no more than collecting needs."""

import sys
from pathlib import Path

from acceptance.core.garbage import collect_seldom

_PATIENCE_S = 120.0


def patterns() -> list[str]:
    """What a run's survey reads first."""
    from acceptance.readings import pci, sysfs

    return [*sysfs.PATTERNS, *pci.BRIDGE_PATTERNS]


def main(config: str, times: str, *hosts: str) -> None:
    """Prints a line of JSON for each host, each time. It starts as any command does: see `cli.main`."""
    collect_seldom()
    from acceptance.remote.fleet import Fleet, in_parallel, over_ssh
    from acceptance.site.inventory import Ssh

    wanted = patterns()
    fleet = Fleet(over_ssh(Ssh(config=config), Path()), _PATIENCE_S)
    try:
        if unreachable := fleet.open(hosts):
            sys.exit(next(iter(unreachable.values())))
        for _ in range(int(times)):
            for found in in_parallel(lambda n: n.ask("sysfs", "read", patterns=wanted, drop=[]), fleet.nodes):
                if not found.succeeded:
                    sys.exit(found.last_words)
                print(found.stdout.replace("\n", ""))
    finally:
        fleet.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
