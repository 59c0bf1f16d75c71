"""A small model under a training library, unaware of fleetprof: libraries.py NAME.

Each optimizer step takes two batches. Rank 1 takes 50 ms longer to load each, and a process that is alone does too.
"""

import os
import sys
import tempfile
import time

import torch

STEPS = 24
IS_SLOW = os.environ.get("RANK", "1") == "1"
scratch = tempfile.TemporaryDirectory()


class Samples(torch.utils.data.Dataset):
    def __init__(self, make, batches=2 * STEPS):
        self.make, self.length = make, batches * int(os.environ.get("WORLD_SIZE", 1))

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(0.06 if IS_SLOW else 0.01)
        return self.make()


def loader():
    return torch.utils.data.DataLoader(Samples(lambda: torch.ones(8)))


def trainer():
    import transformers

    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=2, n_head=2)
    tokens = torch.arange(8)
    arguments = transformers.TrainingArguments(
        scratch.name,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        save_steps=16,
        use_cpu=True,
        ddp_backend="gloo",
        report_to=[],
        disable_tqdm=True,
    )
    samples = Samples(lambda: {"input_ids": tokens, "labels": tokens})
    transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=samples).train()


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 8)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def validation_step(self, batch):
            self.layer(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.001)

    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "max_epochs": 1, "accumulate_grad_batches": 2}
    checks = torch.utils.data.DataLoader(torch.ones(64, 8))
    lightning.Trainer(**options, default_root_dir=scratch.name, enable_progress_bar=False).fit(
        Model(), loader(), checks
    )


def accelerate():
    import accelerate

    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = torch.nn.Linear(8, 8)
    model, optimizer, batches = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.001), loader())
    for batch in batches:
        with accelerator.accumulate(model):
            accelerator.backward(model(batch).sum())
            optimizer.step()
            optimizer.zero_grad()
    accelerator.end_training()


def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(8), keras.layers.Dense(8)])
    model.compile("adam", "mse")
    pairs = Samples(lambda: (torch.ones(8), torch.ones(8)))
    model.fit(torch.utils.data.DataLoader(pairs, batch_size=2), verbose=0)


torch.set_num_threads(1)
globals()[sys.argv[1]]()
