import json

from acceptance.report.evidence_files import from_file, parts_of
from tests.report.exports import table
from tests.stages.test_server import OWN, Site


def test_the_export_has_the_rates_that_each_finding_rests_on(tmp_path):
    site = Site(tmp_path, "missing-dimm:node01", nodes=3)
    result = site.run(str(tmp_path / "plan.yaml"), OWN)
    rows = table((site.bundle / "samples.csv").read_bytes())
    assert len(rows) == sum(d["n"] for d in result["distributions"])
    assert {(row["metric"][:7], row["unit"], row["pooled"]) for row in rows} == {("server.", "GB/s", "0")}
    sources = {(row["metric"], parts_of(row["evidence"])[2]) for row in rows}
    assert sources >= {("server.memory_copy", "memory-copy"), ("server.disk_read", "fio-disk")}
    retested = [row for row in rows if row["nodes"] == "node01" and "part=numa1" in row["context"]]
    (path,) = {row["evidence"] for row in retested}
    printed = json.loads(from_file((site.bundle / path).read_bytes()).stdout)["gbyte_s"]
    assert ([float(row["value"]) for row in retested], len(retested)) == (printed, 9)
