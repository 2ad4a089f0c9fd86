"""Builds the model that a run names, and gives it its starting weights."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from flower_dasa import plugins
from flower_dasa.config import Settings
from flower_dasa.errors import DasaError, InputError, RunError
from flower_dasa.tasks import architectures
from flower_dasa.tasks.data import Schema
from flower_dasa.tasks.seeding import all_seeded

Recipe = nn.Module | Callable[..., nn.Module]


def find(settings: Settings) -> Recipe:
    built_in = {
        "linear": architectures.Linear,
        "mlp": partial(architectures.mlp, width=settings.model.width, depth=settings.model.depth),
        "lenet": architectures.LeNet,
        "resnet18": architectures.resnet18,
        "mobilenet-v3": architectures.mobilenet_v3,
        "vgg16": architectures.vgg16,
    }
    recipe: Recipe = plugins.find("model.name", settings.model.name, built_in, settings.home)
    return recipe


def build(settings: Settings, schema: Schema, recipe: Recipe | None = None) -> nn.Module:
    """A new model on the CPU: built under the seed, and then cast, so that both dtypes start alike."""
    recipe = find(settings) if recipe is None else recipe
    try:
        with all_seeded(settings.seed, torch.device("cpu")):
            if isinstance(recipe, nn.Module):
                model = copy.deepcopy(recipe)
            elif not inspect.signature(recipe).parameters:
                model = recipe()
            else:
                model = recipe(tuple(schema.input_shape), schema.outputs)
            if not isinstance(model, nn.Module):
                raise InputError(f"model.name: expected an nn.Module, but got {type(model).__name__}")
            original = recipe if isinstance(recipe, nn.Module) else model
            if hooked := [name for name, weights in original.named_parameters() if weights._backward_hooks]:
                raise InputError(
                    f"{hooked[0]} has a gradient hook, which cannot run: use algorithm.transform"
                )
            model.to("cpu", getattr(torch, settings.dtype))
            if any(map(nn.parameter.is_lazy, model.parameters())):
                model.eval()(blank_rows(schema))
    except DasaError:
        raise
    except Exception as error:
        raise RunError(
            f"the model could not be built from (input_shape, outputs): {plugins.describe(error)}"
        ) from error
    return model


def blank_rows(schema: Schema) -> Tensor:
    """An input of the right shape and type, with none of anyone's data in it."""
    return torch.zeros(2, *schema.input_shape, dtype=schema.input_dtype)


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:
        raise InputError(f"{path} is not what torch.save(model.state_dict(), path) writes") from error
    if not isinstance(weights, dict):
        raise InputError(f"{path} holds a {type(weights).__name__}, not a state_dict")
    return weights


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    try:
        model.load_state_dict(weights, strict=True)
    except (RuntimeError, AttributeError) as error:
        raise InputError(f"{source}: these are not this model's weights. {error!s:.1000}") from error
    for name, parameter in model.named_parameters():
        if not parameter.isfinite().all():
            raise InputError(f"{source}: {name} has values that are not finite")
