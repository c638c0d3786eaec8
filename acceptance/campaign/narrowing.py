"""When a campaign need not test a whole node again: after work on a cable, and for a fault of one port."""

import re
from collections.abc import Iterable, Sequence

from acceptance.judge import shared_paths
from acceptance.judge.findings import Finding

# Work on these leaves the chassis closed. The survey and the cluster's part still see the other rails.
_OF_A_CABLE = re.compile(r"rail(\d+) (link|leaf|leaf_port|leaf id|optic_serial)")
_OF_A_LINK = ("port.", "rdma.", "fabric.cabling")


def is_of_a_link(finding: Finding) -> bool:
    """Tell whether a run on the finding's rail alone measures it as a run on the whole node does."""
    if finding.ruling.blame and finding.ruling.blame.kind == shared_paths.KIND:
        return False
    return finding.subject.rail is not None and finding.check.startswith(_OF_A_LINK)


def rails_to_test(findings: Sequence[Finding]) -> list[int] | None:
    """Return the rails that speak to all these findings, or None if one takes its whole node."""
    if not all(map(is_of_a_link, findings)):
        return None
    return sorted({finding.subject.rail for finding in findings if finding.subject.rail is not None})


def recabled_rails(changed_facts: Iterable[str]) -> set[int] | None:
    """Return the rails whose cables these facts are about, or None if one is about anything else."""
    matches = [_OF_A_CABLE.fullmatch(fact) for fact in changed_facts]
    return {int(match[1]) for match in matches if match} if all(matches) else None
