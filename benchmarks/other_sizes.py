"""The same models at other sizes, odd ones included: `run.py --catalog other_sizes`."""

from __future__ import annotations

from collections.abc import Callable

import models

WORKLOADS: dict[str, Callable[[], models.Workload]] = {
    "eager_ops": lambda: models.small_ops(37),
    "eager_train": lambda: models.mlp("train", 19, (50, 77, 41), compiled=False),
    "tiny_infer": lambda: models.mlp("infer", 3, (21, 50, 35)),
    "mlp_train": lambda: models.mlp("train", 99, (601, 333, 417)),
    "lstm_train": lambda: models.lstm(21, 73, 90),
    "pinn_train": lambda: models.pinn(3001, 23),
    "stencil": lambda: models.stencil(389, 37),
    "convnet_train": lambda: models.convnet(37, 40, (24, 56, 100)),
    "transformer_train": lambda: models.transformer(5, 101, 200, 3),
    "resnet50_infer": lambda: models.resnet(161, (2, 3, 4, 2)),
    "mobilenet_infer": lambda: models.mobilenet(177),
}
