from acceptance.core.metrics import WRITE_BW, WRITE_LAT
from acceptance.judge.checks import check
from acceptance.readings import nccl_settings
from acceptance.stages.rdma import Flows

MARKER = "rdma"


@check("rdma.bandwidth", subjects="ports", when=lambda inputs: inputs.plan.write_bw, order=430,
       finds="slow-port jittery-port slow-rail slow-plane slow-leaf slow-path shared-path no-data-path",
       limits="rdma.write_bw", stages=Flows(WRITE_BW))  # fmt: skip
def test_every_port_carries_its_share(rdma, ports, inputs, judge):
    """Each rail port sustains the approved bandwidth in both directions, in its slow seconds too."""
    ruling_on = rdma.bandwidth()
    for port in ports:
        with judge(port) as expect:
            expect.rule(ruling_on(port))
            for setting in nccl_settings.overridden(port.node, inputs.design.inventory):
                expect.not_checked(setting)


@check("rdma.latency", subjects="ports", when=lambda inputs: inputs.plan.write_lat, order=440,
       finds="high-latency", limits="rdma.write_lat", stages=Flows(WRITE_LAT))  # fmt: skip
def test_every_port_answers_promptly(rdma, ports, judge):
    """Each rail port's write latency is inside the envelope, in its tail too."""
    ruling_on = rdma.latency()
    for port in ports:
        with judge(port) as expect:
            expect.rule(ruling_on(port))
