"""A function of tokens as a module, so that the embeddings that it calls can be found."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from whyfast.nn._base.inputs import Inputs


class _Closure(torch.nn.Module):
    """A function, with the modules that it calls as its submodules."""

    def __init__(self, function: Callable[..., Any], called: list[torch.nn.Module]) -> None:
        super().__init__()
        self.called = torch.nn.ModuleList(called)
        self.forward = function


def expose_modules(function: Callable[..., Any], inputs: Inputs) -> torch.nn.Module:
    """Return a function of tokens as a module, from a call on the first input."""
    inputs, first = replace(inputs, is_tokens=True), slice(1)
    called, thread = dict[torch.nn.Module, None](), threading.get_ident()

    def record(module: torch.nn.Module, _: Any) -> None:
        if threading.get_ident() == thread:
            called[module] = None

    with torch.nn.modules.module.register_module_forward_pre_hook(record), torch.no_grad():
        inputs.call(function, inputs.take(first).clone(), first)
    inner = {part for module in called for part in module.modules() if part is not module}
    return _Closure(function, [module for module in called if module not in inner])
