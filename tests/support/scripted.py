"""Someone else's LightningModule: a line to fit, and validation rates read from a script."""

import torch
from lightning.pytorch import LightningModule, Trainer
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader, IterableDataset


class Scripted(LightningModule):
    def __init__(self, rates=(0.5,), batches=4, scheduler=None, sized=True, adapter=False):
        super().__init__()
        torch.manual_seed(0)
        self.net = torch.nn.Sequential(torch.nn.Linear(1, 1))
        if adapter:
            self.net = get_peft_model(self.net, LoraConfig(r=1, target_modules=["0"]))
        self.rates, self.batches, self.scheduler, self.sized = rates, batches, scheduler, sized
        self.validated_steps = []
        self.learning_rates = []
        self.temperature = 0.0

    def training_step(self, batch, batch_idx):
        self.learning_rates.append(self.optimizers().param_groups[0]["lr"])
        self.log("train/step", float(self.global_step + 1))
        return (self.net(batch) - 3).square().mean()

    def validation_step(self, batch, batch_idx):
        pass

    def on_validation_epoch_end(self):
        if self.trainer.sanity_checking:
            self.log("val/wer", 0.0)  # better than any real one, should it leak
            return
        self.log("val/wer", self.rates[min(len(self.validated_steps), len(self.rates) - 1)])
        self.validated_steps.append(self.global_step)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD([p for p in self.parameters() if p.requires_grad], lr=0.01)
        if self.scheduler is None:
            return optimizer
        scheduler = {"scheduler": self.scheduler(optimizer), "monitor": "val/wer"}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def train_dataloader(self):
        data = torch.ones(self.batches, 1)
        return DataLoader(data if self.sized else _Stream(data))

    def val_dataloader(self):
        return DataLoader(torch.ones(1, 1))


class _Stream(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return iter(self.data)


def make_trainer(*callbacks, **options):
    defaults = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(callbacks=list(callbacks), **{**defaults, **options})


def fit(module, *callbacks, ckpt_path=None, **options):
    trainer = make_trainer(*callbacks, **options)
    trainer.fit(module, ckpt_path=ckpt_path)
    return trainer
