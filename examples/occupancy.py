"""Trains a small network for Waymo's occupancy-flow challenge, from motion records to a scored submission.

    python examples/occupancy.py tf_example/training tf_example/validation entry.toml OUT \\
        --scenario-ids occupancy_flow_challenge/validation_scenario_ids.txt

It needs `torch`, and no TensorFlow. docs/waymo.md says what `entry.toml` holds.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from scenebeam.core.datasets import collate, open_export

INPUTS = ["past_occupancy", "past_flow", "road_graph", "traffic_lights"]
TARGETS = ["observed_occupancy", "occluded_occupancy", "flow"]
FLOW_SCALE = 30  # Cells a second, or about 10 m/s.
OCCUPANCY_WEIGHT = 20


class Network(nn.Module):
    """Works at a quarter of the grid's resolution. Its occupancies are logits."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(11 * 3 + 2 + 9 + 3, 32, 4, stride=4), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3, padding="same", dilation=2), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.Conv2d(32, 8 * 4, 1), nn.Upsample(scale_factor=4, mode="bilinear")),
        )

    def forward(self, batch: dict) -> dict[str, torch.Tensor]:
        past = batch["past_occupancy"].permute(0, 2, 3, 1, 4).flatten(3)
        inputs = torch.cat([past, batch["past_flow"] / FLOW_SCALE, batch["road_graph"], batch["traffic_lights"]], -1)
        outputs = self.layers(inputs.permute(0, 3, 1, 2)).unflatten(1, (8, 4)).permute(0, 1, 3, 4, 2)
        observed, occluded, flow = outputs.split([1, 1, 2], -1)
        return {"observed_occupancy": observed - 4, "occluded_occupancy": occluded - 4, "flow": flow * FLOW_SCALE}


def loss_of(outputs: dict[str, torch.Tensor], batch: dict) -> torch.Tensor:
    """Flow counts only where the truth moves, as in the challenge's metric."""
    entropy = nn.functional.binary_cross_entropy_with_logits
    occupancy = sum(entropy(outputs[name], batch[name].float()) for name in TARGETS[:2])
    moving = (batch["flow"] != 0).any(-1, keepdim=True)
    flow = ((outputs["flow"] - batch["flow"]).abs() * moving).sum() / moving.sum().clamp(min=1)
    return OCCUPANCY_WEIGHT * occupancy + flow / FLOW_SCALE


def train(grids: Path, epochs: int) -> Network:
    torch.manual_seed(0)
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    loader = DataLoader(open_export(grids, fields=INPUTS + TARGETS), batch_size=2, shuffle=True, collate_fn=collate)
    for epoch in range(epochs):
        total = 0.0
        for batch in loader:
            loss = loss_of(network(batch), batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"Epoch {epoch}: loss {total / len(loader):.3f}", flush=True)
    return network.eval()


@torch.no_grad()
def predict(network: Network, grids: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for record in open_export(grids, fields=INPUTS):
        outputs = {name: output.half().numpy() for name, output in network(collate([record])).items()}
        np.savez(folder / f"{record['scenario_id']}.npz", **outputs)


def waymo(*arguments: str | Path) -> None:
    """A command that fails has printed why."""
    if status := subprocess.run(["scenebeam", "waymo", *arguments]).returncode:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("training", "validation", "metadata"):
        parser.add_argument(name)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scenario-ids", help="the validation scenarios to submit")
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    out, ids = args.out, ["--scenario-ids", args.scenario_ids] if args.scenario_ids else []

    waymo("grids", args.training, "-o", out / "training")
    waymo("grids", args.validation, "-o", out / "validation", *ids)
    predict(train(out / "training", args.epochs), out / "validation", out / "predictions")
    waymo("occupancy", out / "predictions", "-o", out / "entry", "--metadata", args.metadata, "--logits", *ids)
    waymo("score", out / "entry/submission.tar.gz", "--truth", args.validation, "-o", out / "scores")


if __name__ == "__main__":
    main()
