"""Open MPI's `mpirun`: its command line, and what it says when it gives up."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

_IPV4 = re.compile(r"[\d.]+")
_SSH_FIX = "mpirun logs in from the first node to the others, by address where it cannot resolve a name"
_OR_RELAY = "or set tools.mpirun_agent to relay"
_REQUEST = "acceptance-daemon"
_REQUEST_LINE = re.compile(rf"^{_REQUEST} (\S+) +(.+)\n", re.MULTILINE)
_PARAMETER = "OMPI_MCA_"
_OWN_INTERFACE = re.compile(r"(oob_tcp|prte)_if_")
_PARAMETER_FILES = ("--tune", "-tune", "--am", "-am", "mca_base_param_files")
_BINDING = re.compile(
    r"bind-to(?![ =]none\b)|cpu[-_](?:set|list)|cpus[-_]per|rank_?file|-rf |:pe(?:-list)?=", re.I
)
_COMPLAINTS = {
    r"Host key verification failed": f"{_SSH_FIX}; add their keys to known_hosts under those, {_OR_RELAY}",
    r"\S+: Permission denied \(.*\)": f"{_SSH_FIX}; give it a key that they accept, {_OR_RELAY}",
    r"ssh: .+": f"{_SSH_FIX}; make that work with no prompt, {_OR_RELAY}",
    r"\S*\b(?:orted|prted): .*(?:not found|No such file).*": "install Open MPI at one path on every node",
}


@dataclass(frozen=True)
class Host:
    address: str
    ranks: int
    program: str
    environment: Mapping[str, str]
    prefix: tuple[str, ...] = ()
    """A runtime to start the rank in."""
    session: str | None = None
    """A name that only this job has, where others start on the host at the same moment."""


@dataclass(frozen=True)
class Request:
    """A login that mpirun would have made, to start its daemon on that host."""

    address: str
    shell: str
    command: str


def command(
    program: str, site_arguments: Sequence[str], hosts: Sequence[Host], arguments: Sequence[str]
) -> list[str]:
    """Ranks fill the hosts in order.

    Hosts may differ in HCA names, GID index or tool path. `-x` cannot say that, so each run of equal
    hosts is an application of its own in the one job, and `env` gives it its settings.
    """
    argv = [program, "--allow-run-as-root", *site_arguments]
    if not any("bind-to" in argument for argument in site_arguments):
        argv += ["--bind-to", "none"]
    # Otherwise mpirun cuts each name at its first dot, and logs in to what is left.
    has_domain = any("." in host.address and not _IPV4.fullmatch(host.address) for host in hosts)
    if has_domain and not any("keep_fqdn_hostnames" in argument for argument in site_arguments):
        argv += ["--mca", "orte_keep_fqdn_hostnames", "1"]
    # Otherwise, past 65 nodes, other nodes than the first have to log in too. Open MPI 5 renames this itself.
    if not any("no_tree_spawn" in argument for argument in site_arguments):
        argv += ["--mca", "plm_rsh_no_tree_spawn", "1"]
    for n, ((executable, environment), run) in enumerate(
        groupby(hosts, lambda h: (h.program, h.environment))
    ):
        equal = list(run)
        argv += [":"] if n else []
        argv += ["-H", ",".join(f"{host.address}:{host.ranks}" for host in equal)]
        argv += ["-np", str(sum(host.ranks for host in equal))]
        settings = [f"{name}={value}" for name, value in environment.items()]
        argv += [*equal[0].prefix, "env", *settings, executable, *arguments]
    return argv


def binds(site_arguments: Sequence[str]) -> bool:
    """Each mpirun counts cores from the first, so the bound ranks of several jobs would all be on that."""
    return bool(_BINDING.search(" ".join(site_arguments)))


def own_session(site_arguments: Sequence[str], hosts: Sequence[Host]) -> list[str]:
    """Return the arguments that give a job a session folder of its own, unless the site has placed them.

    In Open MPI 4, a user's jobs share one on each host, and a job that finds it empty removes it while
    another is making its own inside. Open MPI 5.0.11 has one for each job, and ignores this.
    """
    environment = hosts[0].environment
    is_placed = any(re.search("tmpdir|session_dir", word) for word in (*site_arguments, *environment))
    if is_placed or not hosts[0].session:
        return []
    folder = f"{environment.get('TMPDIR') or '/tmp'}/acceptance-{hosts[0].session}"
    return ["--mca", "orte_top_session_dir", folder]


def printing_logins(site_arguments: Sequence[str], hosts: Sequence[Host]) -> list[str]:
    """Return the arguments with which mpirun prints each login as one line, and makes none.

    They override an agent and its options from the environment or a file. Open MPI 5 renames them itself.
    """
    ours = {
        "plm_rsh_agent": "echo",
        "plm_rsh_args": _REQUEST,
        "plm_rsh_num_concurrent": "1",  # or two long lines could run into each other
        # A probe that srun started is in a job, whose hosts and srun mpirun would take.
        "plm": "^slurm",
        "ras": "^slurm",
    }
    # Daemons would try each of mpirun's addresses, a dead rail's too. Open MPI 5.0.11 crashes on a name
    # that its node lacks, so this needs one name for all.
    netdev, *others = {host.environment.get(f"{_PARAMETER}btl_tcp_if_include") for host in hosts}
    settings = [*site_arguments, *hosts[0].environment]
    if netdev and "," not in netdev and not others and not any(map(_OWN_INTERFACE.search, settings)):
        ours["oob_tcp_if_include"] = netdev
    chosen = _parameters(site_arguments, {})
    return [word for name, value in ours.items() if name not in chosen for word in ("--mca", name, value)]


def requests(lines: str) -> list[Request]:
    """mpirun writes each command for the user's login shell. In the foreground, a daemon can be watched."""
    return [
        Request(address, _shell_of(text), text.replace(" --daemonize ", " ", 1))
        for address, text in _REQUEST_LINE.findall(lines)
    ]


def _shell_of(text: str) -> str:
    return "csh" if re.search(r"\bsetenv ", text) else "sh"


def without_requests(stdout: str) -> str:
    return _REQUEST_LINE.sub("", stdout)


def off_the_hcas(
    netdev: str | None, site_arguments: Sequence[str], site_environment: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that put MPI's own messages on TCP, except where the site has chosen.

    UCX and HCOLL would open every HCA, whatever NCCL is told, so one bad port could end each rail's test.
    These are variables and not options, so that ranks get them under srun too.
    """
    if any(argument.partition("=")[0] in _PARAMETER_FILES for argument in site_arguments):
        return {}
    chosen = _parameters(site_arguments, site_environment)
    ours = {"coll_hcoll_enable": "0", "coll_ucc_enable": "0"}
    if not {"pml", "mtl"} & _picked(chosen) and _allows(chosen.get("btl"), "tcp"):
        ours["pml"] = "ob1"
    if "pml" in ours or chosen.get("pml") == "ob1":
        ours["btl"] = "self,tcp"
    if netdev and "btl_tcp_if_exclude" not in chosen:
        ours["btl_tcp_if_include"] = netdev
    return {f"{_PARAMETER}{name}": value for name, value in ours.items() if name not in chosen}


def _parameters(arguments: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    exported = dict(argument.partition("=")[::2] for argument in arguments)
    variables = {**environment, **exported}.items()
    found = {name.removeprefix(_PARAMETER): value for name, value in variables if name.startswith(_PARAMETER)}
    options = zip(arguments, arguments[1:], arguments[2:], strict=False)
    return found | {name: value for option, name, value in options if option.lstrip("-") in ("mca", "gmca")}


def _picked(parameters: Mapping[str, str]) -> set[str]:
    """A list that starts with ^ only excludes."""
    return {name for name, value in parameters.items() if not value.startswith("^")}


def _allows(components: str | None, name: str) -> bool:
    return not components or (name in components.removeprefix("^").split(",")) != components.startswith("^")


def avoiding(netdevs: Sequence[str], site_settings: Sequence[str]) -> dict[str, str]:
    """Return the variables that keep a rank's own messages off those interfaces.

    Open MPI tries every interface, and hangs on one that has the same address on each node, as docker0
    has. It takes an include list or an exclude list but not both, so a site's own choice is left alone.
    """
    if not netdevs or any("btl_tcp_if_" in setting for setting in site_settings):
        return {}
    return {"OMPI_MCA_btl_tcp_if_exclude": ",".join(["lo", *netdevs])}


def complaint(stderr: str) -> str | None:
    """Say why a launch failed. The cause comes first, and pages of general advice between rules follow it."""
    for pattern, fix in _COMPLAINTS.items():
        if found := re.search(pattern, stderr):
            return f"{found[0].strip()[:120]} ({fix})"
    lines = [line.strip() for line in stderr.splitlines() if line.strip()]
    if lines and not lines[-1].strip("-"):
        return " ".join(line for line in lines if line.strip("-"))[:300]
    return None
