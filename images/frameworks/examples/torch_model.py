"""A tiny model. Its data and its dropout come from the global generator, so each rank needs its own state back."""

import torch

import course


def build() -> torch.nn.Module:
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 8), torch.nn.Dropout(0.5), torch.nn.Linear(8, 2)
    torch.manual_seed(1 + course.RANK)
    return torch.nn.Sequential(*layers)


def loss(model: torch.nn.Module) -> torch.Tensor:
    x = torch.randn(8, 4)
    return torch.nn.functional.mse_loss(model(x), x[:, :2])
