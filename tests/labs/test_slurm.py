"""`acceptance` on a real Slurm. The hardware is the simulator's, and ranks under srun are real MPI."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from acceptance.sim.folder import load_live
from acceptance.sim.lab import Lab
from tests.bench import Bench, keep_rails
from tests.labs.conftest import running
from tests.labs.slurm import SlurmLab
from tests.labs.slurm import slurm as slurm
from tests.labs.test_mpirun import finds_the_shared_path
from tests.labs.workspace import COMMAND, Workspace
from tests.test_manual import blocks

pytestmark = pytest.mark.lab

SITE = ("-i", "inventory.yaml", "-e", "envelope.yaml", "--plan", "plan.yaml")
TOGETHER = ("-k", "all_nodes_together")
SPEED = 50  # any faster, and `drill recover` would not wait for a simulated link to train
HOSTILE = "a b'c\"d; $(touch x) `touch x` : é"
FLOWS = {"size": "64K", "samples": 3, "confirm_samples": 3}
SWEEP = {"collectives": "all_reduce", "sizes": "1G", "samples": 3, "confirm_samples": 3}
# What the simulator's sshd does for a login, for a probe that Slurm starts.
PYTHON = """#!/bin/sh
home={sim}/nodes/$(hostname)
export ACCEPTANCE_PROBE_ROOT=$home/root ACCEPTANCE_PROBE_NVML=$home/nvml.py ACCEPTANCE_PROBE_CLOCK={speed}
[ $(hostname) = node03 ] && export LD_LIBRARY_PATH=/opt/only-on-node03
PATH=$home/bin exec python3 "$@"
"""
# A drill watches the ports' counters, so rank 0 has the simulator play the whole job.
MODELLED = """#!/bin/sh
[ "$SLURM_PROCID" = 0 ] && exec mpirun -H {0}:8,{1}:8 -np 16 \\
    env NCCL_ALGO=$NCCL_ALGO NCCL_IB_HCA=$NCCL_IB_HCA all_reduce_perf "$@"
case "$*" in *100000000*) exec /bin/sleep 600 ;; esac
"""


@pytest.fixture(scope="module")
def sim(slurm):
    """Its server runs inside the lab, and ends with it."""
    sim, tools = Lab(slurm.folder / "sim"), slurm.folder / "bin"
    up = "import sys, pathlib; from acceptance.sim.lab import Lab, Spec; Lab(pathlib.Path(sys.argv[1])).up"
    slurm.run(COMMAND[0], "-c", f"{up}(Spec(4, clock_speed={SPEED}))", sim.folder)
    tools.mkdir()
    source = Path(__file__).with_name("all_reduce_perf.c")
    subprocess.run(["mpicc", "-Wall", "-Werror", source, "-o", tools / "all_reduce_perf"], check=True)
    (tools / "alltoall_perf_mpi").symlink_to("all_reduce_perf")
    (tools / "srun").symlink_to(shutil.which("srun"))
    (tools / "python").write_text(PYTHON.format(sim=sim.folder, speed=SPEED))
    (tools / "python").chmod(0o755)
    return sim


@pytest.fixture
def site(slurm, sim, tmp_path):
    yield Site(tmp_path, slurm, sim)
    slurm.run("scancel", "--user=root")
    slurm.until(lambda: not slurm.jobs())


class Site(Workspace):
    def __init__(self, folder, slurm, sim):
        super().__init__(folder, slurm.prefix)
        self.slurm, self.sim = slurm, sim
        self.write("envelope.yaml", self.sim.envelope.read_text().replace("8G", "1G"))
        self.write("plan.yaml", {"name": "short", "write_bw": FLOWS, "nccl_cluster": SWEEP})
        self.describe()

    def describe(self, nodes="node[01-04]", environment=(), first_in_path=(), runtime=None, **settings):
        tools = self.slurm.folder / "bin"
        variables = {
            "SLURM_CONF": str(self.slurm.folder / "slurm.conf"),
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_mpi_yield_when_idle": "1",
            "SITE_TEXT": HOSTILE,
        }
        ssh = {"config": str(self.sim.folder / "ssh_config")}
        if settings.get("probe") == "srun":
            self.write("closed", "Host *\nHostName 127.0.0.1\nPort 1\n")
            ssh = {"config": "closed", "python": str(tools / "python")}
        inventory = {
            "cluster": "lab",
            "platform": "dgx-h100",
            "nodes": nodes,
            "only_rails": [0, 1],
            "rails": [{"id": 0, "pci": "0000:18:00.0"}, {"id": 1, "pci": "0000:40:00.0"}],
            "fabric": {"source": "none"},
            "drills": {"nodes": nodes, "most_nodes": 4},
            "ssh": ssh,
            "tools": {
                "path": [*map(str, first_in_path), str(tools)],
                "environment": variables | dict(environment),
            },
            "slurm": settings,
        }
        self.write("inventory.yaml", inventory | ({"runtime": runtime} if runtime else {}))

    def launchers(self, kind="collective"):
        return {Path(launch.command[0]).name for launch in self.evidence(kind)}

    def reasons(self):
        rows = self.slurm.run("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N %E").stdout
        return dict(row.split(" ", 1) for row in rows.splitlines())

    def leftovers(self):
        listing = self.slurm.run("ps", "-ww", "-eo", "stat=,args=").stdout.splitlines()
        ours = ("all_reduce_perf", "srun ", "salloc ", "acceptance-probe", "slurmstepd")
        running = [line for line in listing if line[0] != "Z" and any(name in line for name in ours)]
        return running + self.slurm.jobs()

    def empties(self):
        self.slurm.until(lambda: not self.leftovers(), 30)

    def simulate(self, *arguments):
        self.command("sim", arguments[0], self.sim.folder, *arguments[1:])


def test_with_ssh_closed_srun_starts_the_probe_and_gives_each_rank_its_own_nodes_settings(site):
    site.describe(["node03", "node02"], probe="srun")  # not in Slurm's order
    run = site.run(*SITE)
    assert run.result["verdict"] == "pass", run.said
    (launch,) = site.evidence("collective")
    assert [line.split("|") for line in launch.stderr.splitlines() if "|" in line] == [
        [node, "=mlx5_0:1,mlx5_3:1", "", libraries, HOSTILE]
        for node, libraries in (("node03", "/opt/only-on-node03"), ("node02", ""))
        for _ in range(8)
    ]
    assert {greeting.labels["client"] for greeting in site.evidence("probe")} == {"srun"}
    site.empties()


def test_under_srun_mpi_takes_tcp_and_each_rank_has_its_own_log(site):
    site.describe("node[01-02]", environment={"OMPI_MCA_pml_base_verbose": "10"})
    site.write("plan.yaml", {"name": "choice", "nccl_choice": True})
    run = site.run(*SITE, "-k", "takes_rdma")
    assert [finding["status"] for finding in run.findings("nccl.transport")] == ["pass"] * 2, run.said
    (launch,) = site.evidence("nccl-choice")
    assert site.launchers("nccl-choice") == {"srun"}
    assert set(re.findall(r"found loaded component (\w+)", launch.stderr)) == {"ob1"}
    assert launch.stderr.count("GDRDMA/Shared\n") == 16 * 900
    assert not any(
        Path(folder).exists() for folder in re.findall(r"NCCL_DEBUG_FILE=(\S+)/%h", " ".join(launch.command))
    )
    site.empties()


def test_the_steps_of_two_rails_run_at_once(site):
    site.describe("node[01-02]", environment={"STANDIN_SHARED": str(site.folder)})
    finds_the_shared_path(site)
    assert site.launchers() == {"srun"}
    site.empties()


def test_inside_sbatch_the_run_takes_the_nodes_of_its_job_and_no_others(site):
    def submit(*arguments):
        script = f'#!/bin/sh\n"$@" > {site.folder}/log 2>&1; echo "status $?" >> {site.folder}/log\n'
        site.write("job.sh", script)
        site.write("log", "")
        shape = ["--nodelist=node[02-03]", "--nodes=2", "--ntasks-per-node=3", "--exclusive"]
        site.slurm.run("sbatch", *shape, "job.sh", *COMMAND, "run", *SITE, *arguments, cwd=site.folder)
        site.slurm.until(lambda: "status " in (site.folder / "log").read_text(), 120)
        return (site.folder / "log").read_text()

    said = submit(*TOGETHER)
    assert "Left out: node[01,04], not in job" in said
    (launch,) = site.evidence("collective")
    assert (site.launchers(), launch.succeeded, launch.stdout.count(" Rank ")) == ({"srun"}, True, 16), said
    assert "node01 is neither in job" in submit("--nodes", "node[01-02]")


def test_a_reservation_chooses_the_nodes_and_a_busy_node_is_not_loaded(site):
    made = ["ReservationName=r1", "Nodes=node[03-04]", "Users=root", "StartTime=now", "Duration=UNLIMITED"]
    site.slurm.run("scontrol", "create", "reservation", *made)
    try:
        site.describe(reservation="r1", partition="gpu", wait="1 s")
        shown = site.command("run", *SITE, "--dry-run")
        assert "salloc --job-name=acceptance '--nodelist=node[03-04]'" in shown
        assert "node03: srun --jobid=JOB_ID" in shown
        site.slurm.run("salloc", "--no-shell", "--reservation=r1", "--nodelist=node04", "--job-name=theirs")
        run = site.run(*SITE)
        assert (run.wait(), "node04 is mixed" in run.said) == (2, True), run.said
        assert [job.split()[1] for job in site.slurm.jobs()] == ["theirs"]
    finally:
        site.slurm.run("scancel", "--user=root")
        site.slurm.until(
            lambda: not site.slurm.run("scontrol", "delete", "Reservation=r1", check=False).returncode
        )


def test_the_manuals_nightly_script_tests_the_idle_nodes_and_writes_the_index(site):
    [script] = blocks("nightly.md", "sh")
    site.write("nightly.sh", script.replace("revalidate", "plan.yaml"))
    site.write("plan.yaml", {"name": "short", "write_bw": FLOWS})
    (site.folder / "schemas").mkdir()
    for name in ("inventory", "envelope"):
        site.write(f"schemas/{name}.json", {})  # by which a workspace is known
    site.slurm.run("salloc", "--no-shell", "--nodelist=node03", "--job-name=theirs")
    path = f"PATH={Path(COMMAND[0]).parent}:{os.environ['PATH']}"
    done = site.slurm.run("env", path, "sh", site.folder / "nightly.sh", check=False)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "node[01-02,04] are fit for service" in (site.folder / "reports/index.html").read_text()
    assert [job.split()[1] for job in site.slurm.jobs()] == ["theirs"]


def test_pyxis_options_reach_srun_and_a_slurm_without_it_is_no_pass(site):
    site.describe("node[01-02]", runtime={"kind": "pyxis", "image": "job.sqsh"})
    site.write("plan.yaml", {"name": "contained", "nccl_choice": True})
    run = site.run(*SITE)
    assert run.wait() == 3, run.said
    kinds = [kind for (kind,) in site.query("SELECT DISTINCT kind FROM evidence")]
    launches = [
        found
        for kind in kinds
        for found in site.evidence(kind)
        if "--container-image=job.sqsh" in found.command
    ]
    assert {word for found in launches for word in found.command if "--ntasks" in word} == {
        "--ntasks=1",
        "--ntasks=16",
    }
    for found in launches:
        assert found.command[1].startswith("--jobid=")
        assert "unrecognized option '--container-image" in found.stderr


@contextmanager
def hanging(site):
    (tally := site.folder / "hanging").touch()
    site.describe("node[01-02]", {"STANDIN_HANG": str(tally)})
    with site.started(*SITE, *TOGETHER) as run:
        run.reaches(lambda: len(tally.read_text()) == 16)
        yield run


def test_a_killed_controller_leaves_no_rank_and_no_job(site):
    site.slurm.run("scontrol", "update", "PartitionName=gpu", "MaxTime=90")
    with hanging(site) as run:
        assert site.slurm.run("squeue", "--noheader", "--format=%l").stdout == "1:30:00\n"
        run.kill()
        site.empties()


def test_a_run_whose_job_is_cancelled_stops_and_can_be_resumed(site):
    with hanging(site) as run:
        site.slurm.run("scancel", "--name=acceptance")
        assert run.wait() == 3
    assert "Slurm has ended job" in run.said
    assert "--resume" in run.said
    site.empties()


def test_a_failed_node_is_drained_then_revalidated_with_held_partners_and_resumed(site):
    site.describe(launcher="mpirun")
    site.slurm.run("scontrol", "update", "NodeName=node04", "State=DRAIN", "Reason=fan, ticket 12")
    try:
        site.simulate("inject", "slow-port:node01/rail1:40")
        first = site.run(*SITE, "--drain", "--resume-nodes")
        assert first.wait() == 1, first.said
        assert site.reasons().keys() == {"node01", "node04"}
        assert site.reasons()["node01"].startswith(f"acceptance run {first.result['run_id']}: node01/rail1")
        assert "node04 stays drained: the reason is not ours" in first.said

        site.describe()
        site.simulate("repair", "node01")
        second = site.run(*SITE, "--nodes", "node01", "--resume-nodes")
        assert second.wait() == 0, second.said
        assert "holds node[02-03]" in second.said
        assert site.launchers() == {"mpirun"}, "no step can reach a drained node"
        assert site.reasons() == {"node04": "fan, ticket 12"}
        site.empties()
    finally:
        site.slurm.run("scontrol", "update", "NodeName=node[01-04]", "State=RESUME", check=False)


DRILL = {"name": "short", "fault": "rail-down", "ttl": "10 min", "steady": "3 s", "observe": "4 s"}
AIMED = ("drill.yaml", *SITE, "--target", "node02/rail1", "--yes")


def test_a_drill_holds_its_nodes_and_runs_its_endless_job_through_srun(site):
    site.write("all_reduce_perf", MODELLED.format(*map(site.sim.model.address, ("node01", "node02"))))
    (site.folder / "all_reduce_perf").chmod(0o755)
    site.describe("node[01-02]", first_in_path=[site.folder])
    site.write("drill.yaml", DRILL)
    run = site.run(*AIMED, command=("drill", "run"))
    assert run.result["drills"][0]["recovered"], run.said
    assert "stopped" in {job.ending for job in site.evidence("drill-job")}
    assert site.launchers("drill-job") == {"srun"}
    site.empties()


def test_a_killed_drill_keeps_its_nodes_until_recover_takes_them_over(site):
    site.describe("node[01-02]")
    site.write("plan.yaml", {"name": "rails", "write_bw": FLOWS})
    site.write("drill.yaml", DRILL | {"workload": "ib_write_bw", "observe": "9 min"})
    with site.started(*AIMED, command=("drill", "run")) as run:
        run.reaches(lambda: load_live(str(site.sim.folder)).cut)
        run.kill()
    site.slurm.until(lambda: not any("acceptance-probe" in line for line in site.leftovers()))
    assert [job.split()[1:] for job in site.slurm.jobs()] == [["acceptance-drill", "RUNNING", "node[01-02]"]]
    recovery = site.run(command=("drill", "recover"))
    assert recovery.result["drills"][0]["recovered"], recovery.said
    site.empties()


def test_a_drill_whose_undo_would_end_with_the_job_is_refused(site):
    site.describe("node[01-02]", probe="srun")
    site.write("plan.yaml", {"name": "rails", "write_bw": FLOWS})
    site.write("drill.yaml", DRILL | {"workload": "ib_write_bw"})
    before = load_live(str(site.sim.folder)).link_downs
    run = site.run(*AIMED, command=("drill", "run"))
    assert "Slurm would end the undo with this job" in run.said, run.said
    assert load_live(str(site.sim.folder)).link_downs == before
    site.empties()


def test_slurmctld_loads_the_written_topology_and_the_check_reads_it_back(tmp_path):
    bench = Bench(tmp_path, nodes=34)
    keep_rails(bench.inventory, 2)
    (tmp_path / "plan.yaml").write_text("name: cables\nfabric: true\n")
    bench.run(str(tmp_path / "plan.yaml"), ["-k", "cabl"])
    (written := tmp_path / "topology.conf").write_text(Workspace(tmp_path).command("topology", "write"))
    absent = (
        "NodeName=node[02-34] NodeAddr=" + ",".join(["127.0.0.1"] * 33) + " Port=[18002-18034] State=DOWN"
    )
    with running("slurm-lab", 1, TOPOLOGY=str(written), SETTINGS=absent) as folder:
        lab = SlurmLab(folder)
        loaded = lab.run("scontrol", "show", "topology").stdout
        assert "SwitchName=leaves2 Level=0 LinkSpeed=1 Nodes=node[33-34]" in loaded
        assert "Nodes=node[01-34] Switches=leaves[1-2]" in loaded
        assert "agrees" in Workspace(tmp_path, lab.prefix).command("topology", "check")
        assert lab.run("srun", "printenv", "SLURM_TOPOLOGY_ADDR").stdout == "fabric.leaves1.node01\n"
