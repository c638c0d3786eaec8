"""Slurm's `srun`: the command lines of steps in a job that we hold, and what it says when it gives up."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Protocol

from acceptance.tools.mpirun import Host

# Before `--` come pairs: some nodes' names, and the quoted words that start a rank on them.
_OWN_WORDS = (
    'own=false; while [ "$1" != -- ]; do case ",$1," in *",$SLURMD_NODENAME,"*) own=$2;; esac; shift 2; done;'
    """ shift; eval "exec $own" '"$@"'"""
)
# Among a step's variables, a tool that was built with MPI takes itself for a rank and fails. The job's
# number and srun's address stay: a drill has to know that it is inside a job, and which link not to cut.
_AS_IF_LOGGED_IN = (
    r"""for name in $(env | sed -n 's/^\(SLURM[A-Z0-9_]*\)=.*/\1/p'); do"""
    " case $name in SLURM_JOB_ID | SLURM_LAUNCH_NODE_IPADDR | SLURM_CONF*) ;; *) unset $name;; esac; done;"
    " cd 2> /dev/null; exec "
)
# srun takes any start of an option's name that is unique.
_SOME_CPUS = re.compile(
    r"--(?:cpu-b(?![a-z]*=none$)|cpus|exa|exclus|hint|threads|cores|sockets|ntasks-per|extra-n)"
)
_COMPLAINTS = {
    r"Invalid MPI type.*|.*[Cc]annot (?:find|create context for) mpi.*": "set slurm.mpi; see srun --mpi=list",
    r"unrecognized option '--container.*": "this Slurm lacks Pyxis; give `runtime` another kind",
    r"Access/permission denied": "ssh.user must be the user who holds the job",
    r"Unable to (?:confirm allocation|create step).*": "see whether the job still runs",
}


class StepSettings(Protocol):
    """What the inventory's `slurm` says of each step."""

    @property
    def mpi(self) -> str: ...

    @property
    def step_options(self) -> Sequence[str]: ...


def command(
    program: str,
    job_id: str,
    settings: StepSettings,
    hosts: Sequence[Host],
    arguments: Sequence[str],
    container: Sequence[str] = (),
) -> list[str]:
    """Ranks fill the hosts in order, which only the arbitrary distribution promises.

    Every rank inherits the environment of the first host, where this runs. So each host unsets what only
    that one has, and where hosts differ, a shell picks the words of its own.
    """
    alike = defaultdict(list)
    for host in hosts:
        unset = [
            word for name in hosts[0].environment if name not in host.environment for word in ("-u", name)
        ]
        variables = [f"{name}={value}" for name, value in host.environment.items()]
        words = (*host.prefix, "env", *unset, *variables, host.program)
        alike[words].append(host.address)
    start = [*next(iter(alike))]
    if len(alike) > 1:
        pairs = (word for words, names in alike.items() for word in (",".join(names), shlex.join(words)))
        start = ["sh", "-c", _OWN_WORDS, "rank", *pairs, "--"]
    places = [host.address for host in hosts for _ in range(host.ranks)]
    layout = [f"--nodelist={_in_order(places)}", f"--ntasks={len(places)}", "--distribution=arbitrary"]
    return [*_step(program, job_id, settings), *layout, *container, *start, *arguments]


def binds(settings: StepSettings) -> bool:
    """Steps that overlap and take only some of a node's CPUs may all be given the same ones."""
    return any(map(_SOME_CPUS.match, settings.step_options))


def alone(
    program: str, job_id: str, settings: StepSettings, node: str, container: Sequence[str]
) -> list[str]:
    """Return the words before a command that is to run once, in a container."""
    return [*_step(program, job_id, settings), f"--nodelist={node}", "--nodes=1", "--ntasks=1", *container]


def probe(job_id: str, node: str, shell_command: str) -> list[str]:
    """The probe gets neither our environment, which may hold secrets, nor our limit on locked memory."""
    return [
        *("srun", f"--jobid={job_id}", "--overlap", "--job-name=acceptance-probe", "--mpi=none"),
        *(f"--nodelist={node}", "--nodes=1", "--ntasks=1", "--cpu-bind=none", "--propagate=NONE"),
        *("--export=HOME,LANG,LOGNAME,PATH,USER", "--chdir=/"),
        *("/bin/sh", "-c", _AS_IF_LOGGED_IN + shell_command),
    ]


def complaint(stderr: str) -> str | None:
    """The cause comes first. A line for each task that it ended follows."""
    stderr = stderr.replace("srun: cluster configuration lacks support for cpu binding", "")  # harmless
    own = re.findall(r"^(?:\S*/)?(?:srun|slurmstepd[\w.-]*): (?:error: )?(.*)", stderr, re.MULTILINE)
    for pattern, fix in _COMPLAINTS.items():
        if found := next((line for line in own if re.search(pattern, line)), None):
            return f"{found[:160]} ({fix})"
    return " ".join(stderr.split())[:300] if own else None


def _step(program: str, job_id: str, settings: StepSettings) -> list[str]:
    argv = [program, f"--jobid={job_id}", "--overlap", f"--mpi={settings.mpi}", "--kill-on-bad-exit=1"]
    if not any(option.startswith("--cpu-bind") for option in settings.step_options):
        argv.append("--cpu-bind=none")
    return [*argv, *settings.step_options]


def _in_order(names: Sequence[str]) -> str:
    """Repeats and order are kept. Written out, a hall's ranks would not fit in one argument."""
    parts = [re.fullmatch(r"(.*?)([0-9]{0,9})", name) for name in names]
    terms = []
    for (stem, width), run in groupby(filter(None, parts), lambda part: (part[1], len(part[2]))):
        numbers = [part[2] for part in run]
        terms += [f"{stem}[{','.join(numbers)}]"] if width else [stem] * len(numbers)
    return ",".join(terms)
