import pytest

from tests.bench import rewritten
from tests.stages.rig import Rig, running

FLAGS = ["--use_cuda_bus_id=0008:06:00.0", "--use_cuda_dmabuf", "--use_data_direct"]


def trays(folder, *faults, nodes=3, **spec):
    return Rig(folder, *faults, nodes=nodes, platform="gb300-nvl72", **spec)


def edits(rig, words, pattern, text, node):
    rig.on(running(words), lambda reply, n: reply.update(rewritten(reply, pattern, text)), node)


def test_bandwidth_takes_data_direct_though_the_peer_memory_module_is_loaded(tmp_path):
    rig = trays(tmp_path, "slow-port:node03/rail0:20")
    outcome = rig.judge("share or acs or gpu_memory")
    assert outcome.causes == [("slow-port", "node03", 0, None)]
    commands = [argv for _, argv in rig.commands("ib_write_bw")]
    assert commands
    assert all([word for word in argv if word.startswith("--use")] == FLAGS for argv in commands)
    assert outcome.statuses("host.acs") == outcome.statuses("host.gpudirect") == {"pass"}


def test_a_perftest_without_the_flag_is_no_slow_port(tmp_path):
    rig = trays(tmp_path)
    edits(rig, "ib_write_bw --help", "--use_data_direct", "", "node02")
    outcome = rig.judge("share")
    assert [r.status for r in outcome.rulings("rdma.bandwidth")] == ["pass", "inconclusive", "pass"]
    assert "has no --use_data_direct" in outcome.said("rdma.bandwidth", "node02")


def test_host_memory_neither_passes_nor_fails_a_port(tmp_path):
    rig = trays(tmp_path, nodes=2)
    rig.add_to_inventory("rdma: {memory: host}\n")
    outcome = rig.judge("share")
    assert outcome.statuses("rdma.bandwidth") == {"inconclusive"}
    assert "not the path that NCCL takes" in outcome.said("rdma.bandwidth")


def test_a_site_that_switches_it_off_is_measured_as_its_jobs_run(tmp_path):
    rig = trays(tmp_path, nodes=2)
    rig.files = lambda node, files: files | {"/etc/nccl.conf": "NCCL_IB_DATA_DIRECT=0"}
    outcome = rig.judge("share or gpu_memory")
    assert outcome.statuses("rdma.bandwidth") == {"fail"}
    assert "NCCL_IB_DATA_DIRECT=0" in outcome.rulings("host.gpudirect")[0].unchecked[0]


def test_a_rail_map_in_pci_order_is_told_the_right_gpu(tmp_path):
    rig = trays(tmp_path, nodes=2)
    rig.replace_in_inventory("pci: '0002:03:00.0'", "pci: '0000:03:00.0'")
    outcome = rig.judge("share")
    assert outcome.statuses("rdma.bandwidth") == {"inconclusive"}
    assert "write `gpu: 1` for that rail" in outcome.said("rdma.bandwidth")


def test_a_function_that_is_beside_no_gpu_passes_nothing(tmp_path):
    rig = trays(tmp_path, nodes=2)
    edits(rig, "ib_write_bw", r"/0008:03:00\.0", "/0007:03:00.0", "node02")
    outcome = rig.judge("share")
    assert outcome.statuses("rdma.bandwidth") == {"inconclusive"}
    assert "at 0007:03:00.0, which is beside no GPU" in outcome.said("rdma.bandwidth")


def test_acs_must_have_the_pattern_and_the_iommu_one_group(tmp_path):
    rig = trays(tmp_path, "acs-on:node01", nodes=4, rails=4)
    edits(rig, "lspci", r"(?<=ACSCtl:\t).*", "SrcValid- ReqRedir- CmpltRedir- UpstreamFwd-", "node02")
    apart = "0008:06:00.0/iommu_group/devices/0008:03:00.0"
    rig.files = lambda node, files: {
        p: text for p, text in files.items() if node != "node03" or apart not in p
    }
    outcome = rig.judge("acs")
    assert [cause[:2] for cause in outcome.causes] == [("acs-on", f"node0{n}") for n in (1, 2, 3)]
    assert outcome.rulings("host.acs", "node01")[0].message.endswith(
        "0008:00:00.0 has SrcValid+; 0008:02:00.0 has ReqRedir+; 0008:02:01.0 has CmpltRedir+"
    )
    assert "0008:02:00.0 has SrcValid- CmpltRedir- UpstreamFwd-" in outcome.said("host.acs", "node02")
    assert "not in the IOMMU group" in outcome.said("host.acs", "node03")
    assert "write-grub-acs" in outcome.rulings("host.acs")[0].blame.order


def test_a_tray_without_a_function_or_dma_buf_fails(tmp_path):
    rig = trays(tmp_path, "no-gpudirect:node01")
    rig.files = lambda node, files: {
        p: t for p, t in files.items() if node != "node02" or ":03:00.0/class" not in p
    }
    outcome = rig.judge("gpu_memory")
    assert [cause[:2] for cause in outcome.causes] == [("no-gpudirect", "node01"), ("no-gpudirect", "node02")]
    assert "GPU 0 has no Data Direct function" in outcome.said("host.gpudirect", "node02")


@pytest.mark.parametrize(("quirks", "status"), [((), "fail"), (("spectrum-x",), "pass")])
def test_nccl_must_use_it_where_its_log_would_say_so(tmp_path, quirks, status):
    rig = trays(tmp_path, nodes=2, quirks=quirks, rails=4)

    def without_dma(node, request, reply):
        if node == "node02" and isinstance(reply, dict):
            return {
                key: text.replace("_dma", "") if isinstance(text, str) else text
                for key, text in reply.items()
            }
        return reply

    rig.tamper = without_dma
    sound, without = rig.judge("rdma_and_gpudirect").rulings("nccl.transport")
    assert (sound.status, sound.unchecked, without.status) == ("pass", (), status)
    assert "Data Direct" in " ".join((without.message, *without.unchecked))
