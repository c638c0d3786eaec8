"""`run` and `judge`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from acceptance.cli import options
from acceptance.cli.defaults import Invocation

if TYPE_CHECKING:
    from acceptance.core.progress import Progress
    from acceptance.run.options import RunOptions

_PARTS = {
    "survey": "The survey of {}",
    "nodes": "The tests of {}, which have yet to pass or serve as partners",
    "waived": "The tests of {}, to see that what is waived has not grown worse",
    "cluster": "The tests of {} together, once every node has passed",
}


def run(
    ctx: Context,
    run_id: Annotated[
        str | None, Argument(metavar="[RUN_ID]", help="With --resume: which run. [default: the latest]")
    ] = None,
    inventory: options.OptionalInventory = None,
    envelope: options.Envelope = None,
    plan: options.Plan = None,
    nodes: Annotated[
        str | None, Option(metavar="HOSTS", help="Only these nodes, such as node[01-04].")
    ] = None,
    rack: options.Rack = None,
    leaf: options.Leaf = None,
    rail: options.Rails = None,
    partners: options.Partners = None,
    soak: Annotated[
        str | None, Option(metavar="DURATION", help="Keep GPUs and rails loaded this long, such as 12h.")
    ] = None,
    note: Annotated[str, Option(metavar="TEXT", help="The maintenance that was done, for the record.")] = "",
    declare: Annotated[
        list[str] | None,
        Option(metavar="CHANGE", help="A change that was meant, such as firmware or driver:node[01-04]."),
    ] = None,
    campaign: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Add to this campaign, and measure what it still lacks. [default: the workspace's open one]",
        ),
    ] = None,
    keyword: Annotated[
        str | None, Option("-k", metavar="EXPR", help="Only the checks that match, as in pytest.")
    ] = None,
    marker: Annotated[
        str | None, Option("-m", metavar="EXPR", help="Only the checks with these markers.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the commands and the duration. Touches no node.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Measure only what a stored run still lacks.")] = False,
    force: options.Force = False,
    drain: Annotated[
        bool, Option("--drain", help="Drain or cordon each node that a failed cause names.")
    ] = False,
    resume_nodes: Annotated[
        bool, Option("--resume-nodes", help="Return to service the nodes that we drained and that now pass.")
    ] = False,
    trust_new_host_keys: options.TrustNewKeys = False,
    waiver: options.Waivers = None,
    attestation: options.Attestations = None,
    store: options.StoreFile = options.DEFAULT_STORE,
    out: options.Out = None,
    key: options.OptionalKey = None,
    allowed_signers: options.OptionalSigners = None,
    pdf: options.Pdf = False,
) -> None:
    """Measure a cluster, judge it and write the report.

    In a workspace, the plan `commission` adds to a campaign, so a further run tests only what is left.
    With -i, another plan or a selection of checks or rails, a run stands by itself.
    """
    arguments = dict(locals())  # each is a field of RunOptions, and Typer has converted it
    del arguments["dry_run"], arguments["ctx"]
    invocation = Invocation.of(ctx)
    arguments |= {"from_workspace": frozenset(invocation.taken), "waiver": invocation.waivers}
    if invocation.workspace and resume and not run_id:
        arguments["run_id"] = _last_measured(store)

    from acceptance.campaign.start import run_with
    from acceptance.cli.console import TerminalProgress
    from acceptance.cli.running import finish
    from acceptance.run.options import RunOptions

    given, progress = RunOptions.model_construct(**arguments), TerminalProgress()
    if dry_run:
        _print_dry_run(given, progress)
    else:
        finish(run_with(given, progress))


def judge(
    ctx: Context,
    run_id: options.RunId,
    envelope: options.Envelope = None,
    declare: Annotated[
        list[str] | None,
        Option(metavar="CHANGE", help="A change that was meant and not declared. The store keeps it."),
    ] = None,
    attestation: options.Attestations = None,
    waiver: options.Waivers = None,
    store: options.StoreFile = options.DEFAULT_STORE,
    out: options.Out = None,
    key: options.OptionalKey = None,
    allowed_signers: options.OptionalSigners = None,
    pdf: options.Pdf = False,
) -> None:
    """Judge a stored run again, under another envelope or its own. Touches no node."""
    from acceptance.campaign.conclusion import rejudge
    from acceptance.cli.running import deliver
    from acceptance.judge.changes.declared import declare_afterwards
    from acceptance.report.delivery import Delivery
    from acceptance.site.inputs import Inputs
    from acceptance.store.database import Store
    from acceptance.store.record import Record

    delivery = Delivery.checked(out, key, allowed_signers, store, pdf=pdf)
    with closing(Store(store)) as opened:
        record = Record(opened, opened.run(run_id))
        if declare:
            declare_afterwards(record, declare)
        inputs = Inputs(opened.inputs(record.run.id)).with_attestations(attestation or ())
        if (waived := inputs.with_waivers(waiver or ())).files != inputs.files:
            parent = record.bundle_digest()
            inputs = waived.with_parent(record.run.id, parent) if parent else waived
        judgement = rejudge(inputs.with_envelope(envelope) if envelope else inputs, record)
        has_other_terms = envelope or "waiver" in Invocation.of(ctx).typed
        deliver(judgement, delivery, keep=not has_other_terms and bool(declare or not record.run.verdict))


def _last_measured(store: Path) -> str:
    """A bare run is part of a campaign, whose record is the newest run and has nothing to resume."""
    from acceptance.campaign.default import scopes_of
    from acceptance.store.database import Store

    with closing(Store(store)) as opened:
        newest = opened.run("latest")
        campaign = scopes_of(opened)[newest.id].campaign
    return campaign.runs[-1] if campaign and campaign.runs else newest.id


def _print_dry_run(given: "RunOptions", progress: "Progress") -> None:
    from acceptance.campaign.dry_run import parts_ahead
    from acceptance.cli.console import duration
    from acceptance.core.estimates import REPORT, guessed_s
    from acceptance.report.text import printable
    from acceptance.run.access import access_of
    from acceptance.run.options import dry_run_inputs
    from acceptance.run.timings import earlier_timings
    from acceptance.site.hosts import fold
    from acceptance.stages.catalog import planned_steps
    from acceptance.store.database import Store

    inputs = dry_run_inputs(given, progress)
    parts, access, times = [inputs], access_of(inputs), list[float]()
    if given.campaign:
        with closing(Store(given.store if given.store.exists() else None)) as store:
            parts = parts_ahead(store, given.campaign, inputs, given.allowed_signers, given.waiver is None)
    if holding := access.dry_run(inputs):
        print(printable("\n".join([*holding, ""])))
    if partners := inputs.scope.partner_names:
        holder = access.holder if inputs.scope.reserved else "you"
        print(f"# Partners: {', '.join(partners)}, to be held by {holder}\n")
    for part in parts:
        if part.part:
            print(f"## {_PARTS[part.part].format(fold(part.scope.nodes))}\n")
        timings = earlier_timings(given.store, part)
        for step in planned_steps(part):
            times.append(timings.corrected(step.expected_s))
            lines = map(str, step.lines(part))
            print(printable("\n".join([f"# {step.title} ({duration(times[-1])})", *lines, ""])))
    times.append(timings.corrected(REPORT.plus()))
    if parts[0].part:
        print(
            "# The campaign's earlier runs stand for the rest. A change that the survey finds adds to this."
        )
    print("# Words in capitals are read from each node at the start. Suspects add rounds of their own.")
    if untimed_s := round(sum(map(guessed_s, times))):
        print(
            f"# Of the duration, {duration(untimed_s)} is a guess, until a run of this cluster has timed it."
        )
    print(f"# Expected duration on healthy hardware: {duration(sum(times))}")
