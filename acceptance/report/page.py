"""`report.html`: one file that needs no network and no script. One bundle always gives the same bytes."""

from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import quote

from markupsafe import Markup

from acceptance.core import metrics
from acceptance.core.decoding import text_of
from acceptance.core.keyed import takes_dicts
from acceptance.judge.changes.trend import trend_of
from acceptance.judge.findings import WORST_FIRST
from acceptance.judge.result import Result
from acceptance.judge.result.findings import Distribution, FindingRow
from acceptance.report import charts, curves, engineering, excerpts, overview, racks, wiring
from acceptance.report.campaign import not_recurred
from acceptance.report.changes import baseline_offer, condition_summary
from acceptance.report.drills import drill_rows
from acceptance.report.lead import lead_of, service_groups
from acceptance.report.node_cards import node_cards
from acceptance.report.node_history import earlier_runs
from acceptance.report.punch_list import punch_list
from acceptance.report.signers import signatures_of
from acceptance.report.templates import render, script_hash, shipped
from acceptance.report.text import printable
from acceptance.report.timelines import capacity_by_rail, soak_timeline, timeline_of
from acceptance.site import brand
from acceptance.site.document import Source
from acceptance.site.inputs import ENVELOPE, INVENTORY, Inputs
from acceptance.store.record import Record

# These keep the page small for a hall in which much is wrong. result.json always holds everything.
MOST_ROWS = 1500
_ALL_FINDINGS_UP_TO = 4000


@takes_dicts
def render_report(result: Result, inputs: Inputs, record: Record) -> str:
    shown, sources, script = _shown_findings(result), charts.Sources(result), shipped("report.js")
    numbers = {number for rows in shown.values() for number, _ in rows}

    def link(number: int | None) -> str:
        """To the finding where the page has it, and else straight to its evidence."""
        if number is None or number in numbers:
            return "#checks" if number is None else f"#f{number}"
        return quote(next(iter(result.findings[number].evidence), "result.json"))

    def left_out(rows: Iterable[Distribution]) -> str:
        """Name the nodes that a chart of these distributions lacks."""
        kinds = {(row.metric, row.context.get("reach")) for row in rows}
        return overview.left_out_of(result, {check for kind in kinds for check in checks_behind[kind]})

    checks_behind = defaultdict(set)
    for row in (row for row in result.distributions if not row.pooled):
        checks_behind[row.metric, row.context.get("reach")].add(row.check)
    maps = [(metrics.WRITE_BW, "rdma.bandwidth"), (metrics.WRITE_LAT, "rdma.latency")]
    heat_maps = list(filter(None, (charts.heat_map(result, *which) for which in maps)))
    soak, items, capacity = result.timelines.soak, punch_list(result), capacity_by_rail(inputs)
    view = {
        "script": Markup(script),
        "script_hash": script_hash(script),
        "brand": Markup(printable(brand.plain(text_of(inputs.files.get(brand.FILE, b""))))),
        "areas": list(overview.areas(result)),
        "not_recurred": not_recurred(result),
        "conditions": condition_summary(result.changes) if result.changes else [],
        "offer": baseline_offer(result),
        "gaps": overview.first_gaps(result),
        "items": items,
        "item_of": {number: item for item in items for number in item.findings},
        "lead": lead_of(result),
        "service_groups": service_groups(result),
        "signatures": signatures_of(result, inputs),
        "cards": node_cards(result, record, items, heat_maps, earlier_runs(inputs)),
        "has_passes": len(result.findings) <= _ALL_FINDINGS_UP_TO,
        "on_page": numbers,
        "excerpts": excerpts.of_exceptions(result, record),
        "drills": [
            (d, list(drill_rows(d)), d.timeline and timeline_of(d.timeline, capacity)) for d in result.drills
        ],
        "heat_maps": heat_maps,
        "range_charts": charts.range_charts(result, sources),
        "soak": soak and soak_timeline(soak),
        "left_out_of_soak": overview.left_out_of(result, {"soak.rails"}),
        "by_size": list(curves.by_size(result, sources)),
        "by_run": list(curves.by_run(result, trend_of(inputs))),
        "racks": racks.drawings(result, inputs.design),
        "wiring": wiring.drawings(result),
        "shown": shown,
        "versions": engineering.versions(result),
        "hosts": list(engineering.hosts(result)),
        "port_rows": engineering.port_rows(result),
        "cabling_digest": engineering.cabling_digest(result),
        "commands": list(excerpts.of_commands(result, record)),
        "revision": inputs.design.inventory.revision,
        "inventory_digest": inputs.digest(INVENTORY),
        "envelope_text": Source(ENVELOPE, inputs.files.get(ENVELOPE, b"")).text,
        "input_names": sorted(inputs.files),
    }
    return render("report.html", r=result, link=link, left_out=left_out, **view)


def _shown_findings(result: Result) -> dict[str, list[tuple[int, FindingRow]]]:
    """By check, exceptions first. In a large run only those, and the first of each cause before the rest."""
    order = {status: n for n, status in enumerate(WORST_FIRST)}
    firsts = {cause.findings[0] for cause in result.causes}
    is_large = len(result.findings) > _ALL_FINDINGS_UP_TO
    numbered = [
        (n, f) for n, f in enumerate(result.findings) if not is_large or f.status != "pass" or f.marginal
    ]
    if is_large:
        numbered.sort(key=lambda pair: (pair[0] not in firsts, order[pair[1].status]))
        del numbered[MOST_ROWS:]
    shown = defaultdict(list)
    for number, finding in sorted(numbered, key=lambda pair: (order[pair[1].status], not pair[1].marginal)):
        shown[finding.check].append((number, finding))
    return shown
