import random
from types import SimpleNamespace

from acceptance.judge.retests import _Candidates


def test_the_index_chooses_as_a_ranking_of_all_nodes_would():
    draw = random.Random(1)
    for _ in range(100):
        places = [[draw.choice([None, "a", "b"]) for _ in range(3)] for _ in range(draw.randint(1, 40))]
        nodes = [
            SimpleNamespace(
                name=f"n{n}", domain=domain, leaf_group=leaf, rack=rack, doubts=(draw.random() < 0.7,)
            )
            for n, (domain, leaf, rack) in enumerate(places)
        ]
        near, count = draw.choice(nodes), draw.randint(1, 2)
        but = {near.name, draw.choice(nodes).name}
        ranked = sorted(
            (n.domain != near.domain, n.doubts, n.leaf_group != near.leaf_group, n.rack != near.rack, number)
            for number, n in enumerate(nodes)
            if n.name not in but
        )
        chosen = _Candidates(nodes, lambda node: node.doubts).best(count, near, but)
        assert chosen == [nodes[rank[-1]].name for rank in ranked[:count]]
