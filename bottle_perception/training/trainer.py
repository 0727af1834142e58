"""Ultralytics' trainer, made fast on a CPU. Import it only after `import_ultralytics`."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from ultralytics.models.yolo.detect import DetectionTrainer

from bottle_perception.machine import has_bf16, usable_cores


class Trainer(DetectionTrainer):
    """On a CPU: every core, channels-last memory, and a BF16 forward pass where the processor has it."""

    def _setup_train(self) -> None:
        super()._setup_train()
        if self.device.type != "cpu":
            return
        torch.set_num_threads(usable_cores())
        self.model.to(memory_format=torch.channels_last)
        # Checkpoints hold the averaged copy made above, so this override never reaches a file.
        self.model.loss = self._loss

    def _loss(self, batch: dict[str, Any]) -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bf16()):
            outputs = self.model(batch["img"].contiguous(memory_format=torch.channels_last))
        # Box geometry needs more than BF16's eight bits.
        return type(self.model).loss(self.model, batch, tree_map_only(torch.Tensor, torch.Tensor.float, outputs))
