import json
import re

import pytest

from acceptance.core.errors import InputError
from acceptance.onboarding import discovery
from acceptance.onboarding.rails import Slot, choose_rails
from acceptance.onboarding.workspace import lay_out
from acceptance.site.document import Document
from acceptance.site.files import shipped
from acceptance.site.inputs import Inputs
from acceptance.site.inventory import Ssh, Tools
from acceptance.site.platform import Platform
from acceptance.stages.parts import Parts
from acceptance.stages.throughput import Memory
from acceptance.tools import topo
from tests.bench import Bench, causes


def discover(bench):
    nodes = discovery.read_nodes(bench.cluster.model.names, bench.connect, Tools())
    bench.inventory.write_text(discovery.inventory_of(nodes, "found", Ssh(), Tools()))
    return Inputs.gather(bench.inventory, None, "quick").design


@pytest.mark.parametrize("link_layer", ["infiniband", "roce"])
def test_a_discovered_inventory_passes_unedited(tmp_path, link_layer):
    bench = Bench(tmp_path, nodes=3, link_layer=link_layer)
    build = discover(bench).nodes["node01"].build
    assert (build.name, build.link_layer) == ("dgx-h100", link_layer)
    assert [rail.hca for rail in build.rails] == [f"mlx5_{n}" for n in (0, 3, 4, 5, 6, 9, 10, 11)]
    assert not any(request.get("load") or operation == "claim" for _, operation, request in bench.calls)
    bench.envelope = None
    assert bench.run()["verdict"] == "pass"


def test_the_nodes_that_differ_are_named_and_their_faults_are_not_designed_in(tmp_path):
    faults = ["name-drift:node01", "port-down:node02/rail1", "far-hca:node03/rail6", "unreachable:node05"]
    bench = Bench(tmp_path, *faults, nodes=5)
    discover(bench)
    comments = " ".join(re.findall("# (?:Differs|Not read).*", bench.inventory.read_text()))
    assert set(re.findall(r"node\d+", comments)) == {"node01", "node02", "node03", "node05"}
    assert {cause[:2] for cause in causes(bench.run())} >= {
        tuple(re.split("[:/]", fault)[:2]) for fault in faults
    }


def test_a_rail_that_is_down_on_every_node_is_still_a_rail(tmp_path):
    design = discover(Bench(tmp_path, "port-down:node01/rail3", "port-down:node02/rail3", nodes=2))
    assert len(design.nodes["node01"].build.rails) == 8


def test_other_gpus_and_no_gpus_make_groups_of_their_own(tmp_path):
    def tamper(node, request, reply):
        if node == "node05" and "programs" in request:
            reply["programs"]["nvidia-smi"] = None
        if node == "node05" and "patterns" in request:
            return {path: text for path, text in reply.items() if not re.search("/nvidia/|/class$", path)}
        if node in ("node03", "node04") and "stdin" in request and reply:
            return reply | {"stdout": reply["stdout"].replace("H100 80GB HBM3", "H200")}
        return reply

    bench = Bench(tmp_path, nodes=5)
    bench.tamper = tamper
    builds = [node.build.name for node in discover(bench).nodes.values()]
    assert builds == ["dgx-h100", "dgx-h100", "dgx-h200", "dgx-h200", "0 GPUs, 8 rails"]


def test_hosts_with_no_gpu_and_no_rdma_port_are_refused_by_name(tmp_path):
    def tamper(node, request, reply):
        if "programs" in request:
            reply["programs"]["nvidia-smi"] = None
        if "patterns" in request:
            return {
                path: text for path, text in reply.items() if not re.search("nvidia|infiniband|/class$", path)
            }
        return reply

    bench = Bench(tmp_path, nodes=2)
    bench.tamper = tamper
    with pytest.raises(InputError, match=r"node\[01-02\]: no GPU and no active RDMA port"):
        discover(bench)


def slots_in(path, rate_of=lambda name: 400):
    matrix = topo.parse(path.read_text())
    distances = {nic: tuple(matrix.links[gpu][nic] for gpu in matrix.gpus) for nic in matrix.nics}
    return [Slot(nic, None, 1, "infiniband", rate_of(nic), distances[nic], ()) for nic in matrix.nics]


def test_on_a_real_node_rails_follow_locality_and_not_the_numbering(corpus):
    slots = slots_in(
        corpus / "topo/8gpu-nv18-10nic-ansi-tabs.txt", lambda name: 100 if name[-1] in "12" else 400
    )
    rails = choose_rails(slots, 8, None)
    assert [slot.hca for slot in rails[:4]] == ["mlx5_3", "mlx5_5", "mlx5_4", "mlx5_0"]
    assert all(slot.distances[slot.gpu] == "PIX" for slot in rails)


def test_where_locality_says_nothing_the_platforms_map_is_taken(corpus):
    platform = Document(shipped("platforms", "gb200-nvl72")).validate(Platform)
    rails = choose_rails(slots_in(corpus / "topo/gb200-4gpu-all-nics-sys.txt"), 4, platform)
    assert [slot.hca for slot in rails] == ["mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5"]


def test_a_new_workspace_is_valid_as_it_stands_and_is_never_overwritten(tmp_path):
    lay_out(tmp_path, "dgx-b200", "roce")
    inventory = tmp_path / "inventory.yaml"
    inventory.write_text(re.sub(r"(?m)^# (?=\w+: )", "", inventory.read_text()))
    inputs = Inputs.gather(inventory, str(tmp_path / "envelope.yaml"), "commission")
    assert (inputs.envelope.name, "checks/site1/test_site.py" in inputs.files) == ("b200-roce", True)
    assert "nodes" in json.loads((tmp_path / "schemas/inventory.json").read_text())["properties"]
    with pytest.raises(InputError, match="never replaced"):
        lay_out(tmp_path, "dgx-h100", "infiniband")


def test_a_new_site_compares_its_parts_and_is_shown_what_most_nodes_have(tmp_path):
    bench = Bench(tmp_path, "missing-dimm:node01", nodes=3)
    bench.tamper = lambda node, request, reply: reply | {"uid": 0} if "uid" in (reply or ()) else reply
    assert discover(bench).nodes["node01"].build.order is not None
    text = re.sub(r" +order: \{\}.*\n", "", bench.inventory.read_text())
    bench.inventory.write_text(re.sub("# (order|scratch|bmc):", r"\1:", text))
    design = Inputs.gather(bench.inventory, None, "quick").design
    build = design.nodes["node01"].build
    assert [(one.count, one.size) for one in (*build.order.dimms, *build.order.disks)] == [
        (32, 64 * 2**30),
        (2, 384 * 10**10),
    ]
    assert (build.order.cpus[0].count, build.scratch.local) == (2, ("/raid/scratch",))
    assert design.inventory.bmc.addresses_of(["node01"]) == {"node01": "node01-bmc"}


def test_a_new_workspace_checks_parts_and_memory_unedited(tmp_path):
    inventory, envelope = lay_out(tmp_path, "dgx-h100", "infiniband")[:2]
    inputs = Inputs.gather(inventory, str(envelope), "commission")
    assert Parts().is_planned(inputs)
    assert Memory().is_planned(inputs)
