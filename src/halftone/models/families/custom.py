"""A user's own network, named by import path."""

import importlib
import inspect
import sys
from contextlib import suppress

from torch import nn

from halftone.config.network import CustomConfig
from halftone.core.errors import HalftoneError
from halftone.models.layers import NetworkSpec


def build(config: CustomConfig, spec: NetworkSpec) -> nn.Module:
    module, _, name = config.factory.partition(":")
    top = module.partition(".")[0]
    if top == "torchvision" and config.arguments.get("weights"):
        raise HalftoneError(
            "network.arguments.weights: torchvision keeps the 1,000 classes of pretrained weights. timm has "
            f"the same weights and replaces the head: use finetune with network.model={name}.tv_in1k"
        )
    if (spec.code_root / top).is_dir() or (spec.code_root / f"{top}.py").is_file():
        # Two model folders may each hold their own module of this name.
        for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == top]:
            del sys.modules[loaded]
    sys.path.insert(0, root := str(spec.code_root.resolve()))
    importlib.invalidate_caches()
    try:
        factory = getattr(importlib.import_module(module), name)
        arguments = {"num_classes": spec.classes, **config.arguments}
        signature = inspect.signature(factory)
        if "width" in signature.parameters:
            arguments.setdefault("width", spec.width)
        signature.bind(**arguments)
    except (ImportError, AttributeError, SyntaxError, TypeError) as error:
        raise HalftoneError(
            f"network.factory: cannot call {config.factory}(num_classes=...): {error}"
        ) from None
    finally:
        with suppress(ValueError):
            sys.path.remove(root)
    network = factory(**arguments)
    if not isinstance(network, nn.Module):
        raise HalftoneError(
            f"network.factory: {config.factory} returned {type(network).__name__}, not a Module"
        )
    return network
