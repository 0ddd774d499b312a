"""The agent cases of ../shared/dgp/expected, answered from the table `agent_slices`."""

import json

import pytest

from scenebeam.core.datasets import open_export
from support.jobs import scenebeam
from support.shared import shared


@pytest.fixture(scope="module")
def slices(tmp_path_factory):
    """By scene and sample, the agents in the order of their file."""
    out = tmp_path_factory.mktemp("agents")
    scenebeam("index", shared("dgp/data/test_scene"), "-o", out, "--split", "train", "--annotations", "none")
    found = [[{} for _ in range(3)] for _ in range(2)]
    for agent in open_export(out).table("agent_slices").to_pylist():
        found[int(agent["scene"][-1]) - 1][agent["sample"]][agent["instance_id"]] = agent
    return found


def items_of(case, slices):
    """Each item, with its main agent at each time step. `AgentDatasetLite` ignores the classes, which is B17."""
    options, is_lite = case["options"], case["class"].endswith("Lite")
    back, ahead = options.get("backward_context", 0), options.get("forward_context", 0)
    for scene, samples in enumerate(slices):
        windows = {at: samples[at - back : at + ahead + 1] for at in range(back, len(samples) - ahead)}
        if is_lite and not options.get("batch_per_agent"):
            yield from (([scene, at], [next(iter(s.values())) for s in window]) for at, window in windows.items())
            continue
        for instance in dict.fromkeys(instance for agents in samples for instance in agents):
            track = [agents[instance] for agents in samples if instance in agents]
            if is_lite:
                yield [scene, instance], track
            elif track[0]["class_name"] not in options["requested_main_agent_classes"]:
                continue
            elif options.get("batch_per_agent"):
                yield [scene, instance, track[0]["sample"], track[-1]["sample"]], track
            else:
                whole = {at: window for at, window in windows.items() if all(instance in s for s in window)}
                yield from (([scene, at, instance], [s[instance] for s in window]) for at, window in whole.items())


@pytest.mark.parametrize("number", range(7))
def test_agents(number, slices):
    case = json.loads(shared("dgp/expected/agents.json").read_text())[number]
    items = list(items_of(case, slices))
    assert len(items) == case["length"]
    assert [key for key, _ in items][: len(case["items"])] == case["items"]
    for index, steps in case["loaded"].items():
        key, agents = items[int(index)]
        for agent, step in zip(agents, steps, strict=True):
            wanted, is_track = step["agent"], case["class"].endswith("Lite") and "batch_per_agent" in case["options"]
            assert step["agents"] == (1 if is_track else len(slices[key[0]][agent["sample"]]))
            assert all(agent[name] == wanted[name] for name in ("instance_id", "contiguous_id", "sample"))
            assert [agent[name] for name in ("x", "y", "z", "width", "length", "height")] == pytest.approx(
                wanted["center"] + wanted["wlh"], abs=5e-4
            )
            assert {pair["key"]: pair["value"] for pair in agent["features"]} == wanted["features"]


def test_b17_agents_can_be_filtered_by_class(slices):
    classes = [{agent["instance_id"]: agent["class_name"] for s in scene for agent in s.values()} for scene in slices]
    names = [name for scene in classes for name in scene.values()]
    assert (len(names), names.count("Car") + names.count("Person"), names.count("Train")) == (110, 106, 0)
