"""The job of docs/tutorial.md: python tutorial.py [--loader-workers N]"""

import argparse
import time

import torch
from torch.utils.data import DataLoader, Dataset

STEPS, BATCH_SIZE, WIDTH = 60, 8, 1024
READ_SECONDS = 0.015


class RemoteSamples(Dataset[torch.Tensor]):  # type: ignore[misc]
    """Each sample takes as long to arrive as a small read from an object store does."""

    def __len__(self) -> int:
        return STEPS * BATCH_SIZE

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(READ_SECONDS)
        return torch.randn(16, WIDTH)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--loader-workers", type=int, default=0)
    loader = DataLoader(RemoteSamples(), batch_size=BATCH_SIZE, num_workers=parser.parse_args().loader_workers)
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(4)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in loader:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    main()
