"""Dropping or garbling any one piece of a healthy run's evidence never leaves a clean pass.

The pieces are whatever a run of the whole plan stores, so a new measurement is covered as soon as it exists.
"""

from contextlib import closing
from dataclasses import replace

import pytest

from acceptance.core.progress import Progress
from acceptance.judge.accounting.evidence import _IS_READABLE
from acceptance.run import session
from acceptance.signoff import bundles
from acceptance.store.database import Store
from acceptance.store.record import Record
from tests.bench import Bench

GARBAGE = "\x7f<garbled> 0 1 2 3\n"
DAMAGE = {
    "dropped": lambda piece: None,
    "garbled": lambda piece: replace(
        piece, stdout=GARBAGE, stderr=piece.stderr and GARBAGE, attachment=piece.attachment and GARBAGE
    ),
    "emptied": lambda piece: replace(piece, stdout="", stderr="", attachment=""),
    "killed": lambda piece: replace(piece, ending="deadline", exit_status=None),
}


class Healthy:
    def __init__(self, folder, link_layer):
        bench = Bench(folder, nodes=2, rails=2, link_layer=link_layer)
        self.result = bench.run("commission")
        self.inputs, self.run = bench.inputs, bench.record.run
        self.pieces = list(bench.record.evidence())

    def one_of_each_kind(self):
        """Pieces differ in kind where their command or their role in it does."""
        kinds = {}
        for piece in self.pieces:
            role = [piece.labels.get(key) for key in ("role", "stage", "metric", "control")]
            kinds[(piece.kind, *role, piece.labels.get("context", {}).get("reach"))] = piece
        return list(kinds.values())

    def judged(self, pieces):
        with closing(Store(None)) as store:
            record = Record(store, store.enter(self.run, self.inputs.files))
            record.add(bundles._steps(pieces), bundles._series_in)
            return session.settle(session.judge_stored(self.inputs, record), None, Progress(), keep=False)

    def unnoticed(self, pieces, damage):
        """The pieces whose damage leaves a pass with no further reason against acceptance."""
        found = []
        for piece in pieces:
            if (damaged := DAMAGE[damage](piece)) != piece:
                result = self.judged(filter(None, (damaged if p is piece else p for p in self.pieces)))
                if result["verdict"] == "pass" and result["standing"] == self.result["standing"]:
                    found.append(f"{piece.node} {piece.kind} {piece.step} {' '.join(piece.command)[:60]}")
        return found


@pytest.fixture(scope="module", params=["infiniband", "roce"])
def healthy(request, tmp_path_factory):
    return Healthy(tmp_path_factory.mktemp("healthy"), request.param)


def test_the_whole_evidence_passes(healthy):
    again = healthy.judged(healthy.pieces)
    assert (again["verdict"], again["standing"]) == ("pass", healthy.result["standing"])


def test_a_step_of_the_ramp_may_end_before_the_load_has_printed_its_header(healthy):
    silent = [
        replace(piece, stdout="") if piece.kind == "gpu-load" and piece.labels.get("ramp") else piece
        for piece in healthy.pieces
    ]
    assert silent != healthy.pieces
    result = healthy.judged(silent)
    assert result["standing"] == healthy.result["standing"]
    assert "A step of the power ramp ended before its load had started on node01." in result["not_checked"]


def test_each_kind_that_is_only_tried_for_damage_is_one_that_a_run_stores(healthy):
    only_on_infiniband = {"ibv_devinfo"}
    assert set(_IS_READABLE) - only_on_infiniband <= {piece.kind for piece in healthy.pieces}


@pytest.mark.lab
@pytest.mark.parametrize("damage", DAMAGE)
def test_no_damaged_piece_leaves_a_clean_pass(healthy, damage):
    assert healthy.unnoticed(healthy.one_of_each_kind(), damage) == []
