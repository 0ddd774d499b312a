"""A small PyTorch loop over an export: it learns to count a sample's 3D boxes from a camera and the lidar.

    scenebeam export scenebeam-demo/dataset -o shards --layout samples --sensors camera_front,lidar
    torchrun --nproc-per-node 2 examples/train.py shards checkpoint.pt

It needs `torch` and `torchdata`. Stop it at any time: the same command goes on from the last step.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

from scenebeam.core.datasets import collate, open_export
from scenebeam.core.errors import ScenebeamError

FIELDS = ["camera_front.rgb", "lidar.point_cloud", "lidar.bounding_box_3d"]


class BoxCounter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(3, 8, 8, stride=8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.point = nn.Sequential(nn.Linear(3, 8), nn.ReLU())
        self.head = nn.Linear(16, 1)

    def forward(self, rgb: torch.Tensor, points: torch.Tensor, point_mask: torch.Tensor) -> torch.Tensor:
        image = self.image(rgb.permute(0, 3, 1, 2) / 255)
        cloud = (self.point(points.float() / 100) * point_mask[..., None]).amax(1)
        return self.head(torch.cat([image, cloud], 1))[:, 0]


def loss_of(model: nn.Module, batch: dict) -> torch.Tensor:
    lidar = batch["lidar"]
    counted = model(batch["camera_front"]["rgb"], lidar["point_cloud"], lidar["point_mask"])
    boxes = lidar["bounding_box_3d"]["count"]
    return ((counted - boxes).abs() * (boxes >= 0)).mean()  # A sweep without labels has the count -1.


def save(checkpoint: Path, epoch: int, model: nn.Module, optimizer: torch.optim.Optimizer, loader: dict) -> None:
    loaders = [None] * distributed.get_world_size()
    distributed.all_gather_object(loaders, loader)
    if distributed.get_rank() == 0:
        state = {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict(), "loaders": loaders}
        torch.save(state, draft := checkpoint.with_suffix(".draft"))
        draft.replace(checkpoint)


def train(out: str, checkpoint: Path, epochs: int, rendezvous: str) -> None:
    export = open_export(out, "train", fields=FIELDS)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=ranks)
    sampler = StatefulDistributedSampler(export)
    loader = StatefulDataLoader(export, batch_size=2, sampler=sampler, num_workers=2, collate_fn=collate)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(BoxCounter())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

    first_epoch = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, weights_only=False)
        first_epoch = state["epoch"]
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        loader.load_state_dict(state["loaders"][rank])

    for epoch in range(first_epoch, epochs):
        sampler.set_epoch(epoch)
        for batch in loader:
            loss = loss_of(model, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            save(checkpoint, epoch, model, optimizer, loader.state_dict())
            samples = list(zip(batch["scene"], batch["sample"].tolist(), strict=True))
            print(json.dumps({"rank": rank, "epoch": epoch, "loss": loss.item(), "samples": samples}), flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", help="an export of the layout `samples`, in either format")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--rendezvous", default="env://", help="how the ranks find each other; default: torchrun's way")
    arguments = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start it with torchrun")
    try:
        train(**vars(arguments))
    except ScenebeamError as error:
        sys.exit(str(error))
