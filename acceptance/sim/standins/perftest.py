"""`ib_write_bw` and `ib_write_lat`, as perftest 6.29 behaves."""

import getopt
from itertools import islice

from acceptance.sim.cables import leaf_name
from acceptance.sim.files import carrier_file, is_ethernet, port_folder, roce_v2_index
from acceptance.sim.flows import Flow, patience_s
from acceptance.sim.standins.shell import Exit, Greeting, RetriesExceeded, Shell

_RULE = "-" * 87
_SHORT = "d:i:p:s:x:S:q:D:n:u:FU"
_LONG = ["report_gbits", "run_infinitely", "tclass=", "pkey_index=", "help", "version"]
_CUDA = ["use_cuda_bus_id=", "use_cuda_dmabuf", "use_data_direct"]
_THROUGH_GRACE_GBPS = 420.0  # a public figure of a GB300 with the peer memory module
_ROCM = ["use_rocm=", "use_rocm_dmabuf"]
_SYMMETRIC = ("program", "-s", "-q", "-n", "-D", "--run_infinitely", "--report_gbits")
_TIMEOUT, _RETRIES = 14, 7
_RETRIES_EXCEEDED = " Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81"
_CLOCK_ERRORS = (1, 1, 1.019, 1, 0, 1, 1, 1, 1, 1)  # a calibration that fails gives 0
_COUNTED = {"link-flap": ("link_downed", 1), "bad-optic": ("symbol_error", 40)}
_LATENCY_HEADER = (
    " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]"
    "   99% percentile[usec]   99.9% percentile[usec] "
)


def main(shell: Shell, program: str, arguments: list[str]) -> None:
    own, address = _options(shell, program, arguments)
    port = int(own.get("-p", 18515))
    if address is None:
        shell.print("\n************************************\n* Waiting for client to connect... *")
        _join_party(shell, own)
    try:
        peer = shell.connect(address, port, own) if address else shell.accept(port, own)
    except OSError:
        trouble = f"Couldn't connect to {address}:{port}" if address else f"Couldn't listen to port {port}"
        raise Exit(1, f"{trouble}\nUnable to init the socket connection") from None
    for name in _SYMMETRIC:
        if own.get(name) != peer.get(name):
            raise Exit(
                1,
                f"{name} mismatch: local={own.get(name)},"
                f" remote={peer.get(name)}\nFailed to negotiate parameters",
            )
    _banner(shell, own)
    if shell.model.quirk("grh-required") and not own["ethernet"] and "-x" not in own:
        raise Exit(1, "Failed to modify QP 135 to RTR\n Unable to Connect the HCA's through the link")
    if address is None:
        if "party" in own:
            shell.tally(f"{shell.node}-parties", 1)
        shell.flush()
        shell.await_hangup()
        raise (
            Exit(1, "Failed to exchange data between server and clients")
            if program == "ib_write_bw"
            else Exit(0)
        )
    ports = [(end["node"], end["rail"]) for end in (own, peer)]
    if party := peer.get("party"):
        own["loaded"] = [rail for rail in shell.model.rails if shell.tally(f"{party}-{rail}", 0)]
    attempt = shell.attempt(f"{program}-{own['rail']}")
    if not (own["routable"] and peer["routable"]) or _flow(own, ports).broken_leg(shell.model):
        raise Exit(1, _RETRIES_EXCEEDED)
    try:
        (_bandwidth if program == "ib_write_bw" else _latency)(shell, own, ports, attempt)
    except RetriesExceeded:
        last = "\n Error occurred while running infinitely! aborting ..." * ("--run_infinitely" in own)
        raise Exit(1, _RETRIES_EXCEEDED + last) from None


def _join_party(shell: Shell, own: Greeting) -> None:
    """A fast clock hides which flows overlap. Those whose servers all waited before any was called do."""
    if any(fault.startswith("shared-path") for fault in shell.model.spec.faults):
        own["party"] = f"{shell.node}-party{shell.tally(f'{shell.node}-parties', 0)}"
        shell.tally(f"{own['party']}-{own['rail']}", 1)


def _flow(own: Greeting, ports: list[tuple[str, int]]) -> Flow:
    patience = patience_s(int(own.get("-u", _TIMEOUT)), _RETRIES)
    return Flow([(ports[0], ports[1])], patience, "--use_cuda_bus_id" in own)


def _options(shell: Shell, program: str, arguments: list[str]) -> tuple[Greeting, str | None]:
    model = shell.model
    long = _LONG + ((_ROCM if model.machine.is_amd else _CUDA) if model.spec.perftest_cuda else [])
    try:
        pairs, rest = getopt.gnu_getopt(arguments, _SHORT, long)
    except getopt.GetoptError as error:
        raise Exit(
            1, f"{program}: unrecognized option '{error.opt}'\n Parser function exited with Error"
        ) from None
    own: Greeting = dict(pairs)
    if "--version" in own or "--help" in own:
        shell.print("Version: 6.29" if "--version" in own else "\n".join(f"      --{name}" for name in long))
        raise Exit(1)
    if "--use_rocm" in own or "--use_rocm_dmabuf" in own:
        from acceptance.sim.standins import rocm

        own["--use_cuda_bus_id"] = rocm.perftest_gpu(shell, own)  # from here on, any GPU is alike
    if (
        "--use_cuda_dmabuf" in own
        and "--use_cuda_bus_id" not in list(own)[: list(own).index("--use_cuda_dmabuf")]
    ):
        raise Exit(1, "CUDA DMA-BUF cannot be used without CUDA\n Parser function exited with Error")
    if program == "ib_write_lat" and {"--use_cuda_bus_id", "--run_infinitely"} & set(own):
        raise Exit(1, "Perftest supports CUDA latency tests with read/send verbs only")
    if own.get("--use_cuda_bus_id") not in (None, *model.machine.gpu_slots):
        raise Exit(1, "cuDeviceGetByPCIBusId failed with error: 101; Failed to get PCI Bus ID")
    hca = next((hca for hca in model.hcas(shell.node) if hca.name == own.get("-d", "mlx5_0")), None)
    if "--use_cuda_bus_id" in own and model.fault("no-gpudirect", shell.node):
        raise Exit(1, "Couldn't allocate MR\nfailed to create mr")
    if hca is None:
        raise Exit(1, f"IB device {own['-d']} not found\n Unable to find the Infiniband/RoCE device")
    if not model.is_up(shell.node, hca.rail):
        raise Exit(1, " Port number 1 state is Down\n Couldn't get context for the device")
    if "--use_data_direct" in own:
        _use_data_direct(shell, own, hca.beside)
    ethernet = is_ethernet(model, hca)
    routable = hca.rail is not None and (
        not ethernet or own.get("-x") in (None, str(roce_v2_index(shell.node)))
    )
    own |= {"program": program, "node": shell.node, "hca": hca.name, "rail": hca.rail}
    return own | {"ethernet": ethernet, "routable": routable}, rest[0] if rest else None


def _use_data_direct(shell: Shell, own: Greeting, position: int | None) -> None:
    if "--use_cuda_dmabuf" not in own:
        raise Exit(
            1, " DMABUF must be enabled in order to use Data Direct \n Parser function exited with Error"
        )
    if position is None or not (functions := shell.model.machine.data_direct_slots):
        raise Exit(1, "Couldn't get data direct sysfs path with error=19\nNo data direct support")
    function = functions[position]
    shell.print(f"Using data direct device at /sys/devices/pci{function[:4]}:00/{function}")


def _banner(shell: Shell, own: Greeting) -> None:
    shell.print(
        f"{_RULE}\n                    RDMA_Write"
        f" {'BW' if own['program'] == 'ib_write_bw' else 'Latency'} Test"
    )
    shell.print(f" Dual-port       : OFF\t\tDevice         : {own['hca']}")
    shell.print(f" Number of qps   : {own.get('-q', 1)}\t\tTransport type : IB")
    shell.print(" Connection type : RC\t\tUsing SRQ      : OFF\n Mtu             : 4096[B]")
    shell.print(f" Link type       : {'Ethernet' if own['ethernet'] else 'IB'}")
    if own["ethernet"]:
        shell.print(f" GID index       : {own.get('-x', roce_v2_index(shell.node))}")
    shell.print(f" Data ex. method : Ethernet\n{_RULE}")


def _bandwidth(shell: Shell, own: Greeting, ports: list[tuple[str, int]], attempt: int) -> None:
    unit, per_gbps = ("Gb/sec", 1.0) if "--report_gbits" in own else ("MiB/sec", 1e9 / 8 / 2**20)
    size, interval_s = int(own.get("-s", 65536)), int(own.get("-D", 5))
    shell.print(f" #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]")
    traffic = shell.start_traffic(_flow(own, ports))
    if not traffic and (leaf := shell.model.leaf_of(*ports[0])) != shell.model.leaf_of(*ports[1]):
        shell.tally(f"crossings-{leaf_name(*leaf)}", 1)
    for node, rail in ports:
        for fault, (counter, amount) in _COUNTED.items():
            if shell.model.fault(fault, node, rail):
                hca = shell.model.rail_hca(node, rail)
                if shell.model.nic.driver == "mlx5_core":
                    shell.count(node, f"{port_folder(hca)}/counters/{counter}", amount)
                elif fault == "link-flap":
                    shell.count(node, carrier_file(hca), amount)
    share = min(shell.model.together_share(*port, own.get("loaded", ())) for port in ports)
    for row, gbps in enumerate(shell.model.bandwidth_gbps(ports, "--use_cuda_bus_id" in own, attempt)):
        gbps *= share
        if shell.model.machine.data_direct_slots and "--use_data_direct" not in own:
            gbps = min(gbps, _THROUGH_GRACE_GBPS)
        if traffic:
            passed_s, worth_s = traffic.run_for(interval_s + 0.22)
            gbps *= worth_s / passed_s
        else:
            shell.sleep(interval_s + 0.22)
        if shell.model.quirk("ecmp") and ports[0][1] != ports[1][1]:
            gbps *= 0.89 if int(own.get("-q", 1)) >= 4 else 0.64  # by a model of random hashing on 32 uplinks
        mpps = gbps * 1e3 / 8 / size
        count = int(mpps * 1e6 * interval_s)
        if shell.model.quirk("scaling-cpu"):
            clock = _CLOCK_ERRORS[row % len(_CLOCK_ERRORS)]
            gbps, mpps = gbps * clock, mpps * clock
        shell.print(
            f" {size:<7}    {count:<10}       0.00               {gbps * per_gbps:<7.2f}\t\t     {mpps:.6f}",
            end="",
        )
        # The only flush comes before the newline, so through a pipe each line ends one interval late.
        shell.flush()
        shell.print("")
        if "--run_infinitely" not in own:
            shell.print(_RULE)
            return


def _latency(shell: Shell, own: Greeting, ports: list[tuple[str, int]], attempt: int) -> None:
    iterations = int(own.get("-n", 1000))
    samples = list(islice(shell.model.latency_us(ports, attempt), iterations - 1))
    shell.sleep(0.5)
    shell.print(_LATENCY_HEADER)
    if "-U" in own:
        lines = (f"{n}, {sample:g}" for n, sample in enumerate(samples, 1))
        shell.print("\n".join(["#, usec", *lines, _RULE, _LATENCY_HEADER]))
    ordered = sorted(samples)
    kept = ordered[:-2]  # the summary leaves out the two slowest
    tails = (ordered[-(-len(kept) * share // 1000)] for share in (990, 999))
    figures = (kept[0], ordered[-2], kept[len(kept) // 2], sum(kept) / len(kept), 0, *tails)
    shell.print(
        f" {own.get('-s', 2):<7} {iterations}" + "".join(f"          {figure:<7.2f}" for figure in figures)
    )
    shell.print(_RULE)
