import random

import pytest

from scenebeam.core.storage.files import Fingerprint
from scenebeam.core.work.run import Input, form_units


def scene(name, cost, splits=("train",)):
    return Input(name=name, splits=splits, root="", fingerprint=Fingerprint(), size=cost, cost=cost, most_pieces=99)


def scenes(count=2000):
    costs = random.Random(0)
    return [scene(f"{n:05d}", costs.randint(1, 40)) for n in range(count)]


def test_units_hold_every_input_once_at_about_the_target():
    units = list(form_units(scenes(), 200))
    assert [item for unit in units for item in unit.inputs] == scenes()
    assert all(100 <= unit.cost <= 300 for unit in units[:-1])
    assert list(form_units(reversed(scenes()), 200)) == units


def test_one_more_scene_disturbs_few_units():
    before = {unit.id for unit in form_units(scenes(), 200)}
    changed = [
        len({unit.id for unit in form_units([*scenes(), scene(f"{n:05d}a", 30)], 200)} - before)
        for n in range(0, 2000, 50)
    ]
    assert len(before) > 150
    assert max(changed) <= 6
    assert sum(changed) / len(changed) < 2


@pytest.mark.parametrize("samples", [0, 3, 101])
def test_pieces_share_the_samples(samples):
    units = list(form_units([scene("big", 1000)], 200))
    assert len({unit.id for unit in units}) == 5
    assert [position for unit in units for position in unit.share(samples)] == list(range(samples))


def test_a_unit_never_mixes_splits():
    units = form_units([scene("a", 1), scene("b", 1, ("val",)), scene("c", 1)], 200)
    assert [[item.name for item in unit.inputs] for unit in units] == [["a", "c"], ["b"]]
