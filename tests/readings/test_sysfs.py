import json

from acceptance.core.evidence import Evidence
from acceptance.readings.nodes import Node
from acceptance.readings.sysfs import Sysfs
from acceptance.run import session
from acceptance.site.inputs import Inputs
from tests.bench import Bench

PORT = "/sys/class/infiniband/mlx5_0/ports/1"


def test_a_real_tree_gives_state_rate_and_firmware(corpus):
    lines = (corpus / "sysfs/h100-ndr-tree.txt").read_text().splitlines()
    hcas = Sysfs(dict(f"/sys/class/infiniband/{line}".split(":", 1) for line in lines)).hcas
    link = hcas["mlx5_0"].ports[1]
    assert (len(hcas), hcas["mlx5_0"].firmware) == (9, "28.41.1000")
    assert (link.state, link.rate_gbps, link.link_layer) == ("ACTIVE", 400, "infiniband")


def test_the_gid_is_chosen_by_type_address_and_interface():
    table = [
        ("fe80:0000:0000:0000:0000:0000:0000:0001", "RoCE v2", "eth0"),
        ("0000:0000:0000:0000:0000:ffff:0a00:0001", "IB/RoCE v1", "eth0"),
        ("fd00:0000:0000:0000:0000:0000:0000:0001", "RoCE v2", "eth0"),
        ("0000:0000:0000:0000:0000:ffff:0a00:0001", "RoCE v2", "eth0"),
        ("0000:0000:0000:0000:0000:ffff:0a01:0001", "RoCE v2", "eth0.7"),
    ]
    names = ("gids", "gid_attrs/types", "gid_attrs/ndevs")
    files = {
        f"{PORT}/{name}/{n}": cell
        for n, row in enumerate(table)
        for name, cell in zip(names, row, strict=True)
    }
    link = Sysfs(files).hcas["mlx5_0"].ports[1]
    assert (link.roce_gid(None).index, link.roce_gid("eth0.7").ipv4, link.roce_gid("eth9")) == (
        3,
        "10.1.0.1",
        None,
    )


def test_the_roce_mtu_is_the_largest_that_fits_the_frame():
    frames = {"a": 1500, "b": 4096, "c": 4200, "d": 9000}
    sysfs = Sysfs({f"/sys/class/net/{name}/mtu": str(mtu) for name, mtu in frames.items()})
    assert [sysfs.roce_mtu_bytes(name) for name in "abcde"] == [1024, 2048, 4096, 4096, None]


def test_a_ports_facts_follow_a_new_survey(tmp_path):
    bench = Bench(tmp_path, nodes=2, rails=1)
    inputs, record = session.begin(bench.store, Inputs.gather(bench.inventory, None, "quick"))
    (port,) = Node(inputs.nodes[0], record).ports
    folder = "/sys/class/infiniband/mlx5_0"
    for state in ("4: ACTIVE", "1: DOWN"):
        files = {
            f"{folder}/device/uevent": f"PCI_SLOT_NAME={port.rail.pci}",
            f"{folder}/ports/1/state": state,
        }
        record.add([[Evidence("node01", "sysfs", (), 0.0, stdout=json.dumps(files))]])
        assert port.link.state == state[3:]
