"""The Python half of the plugin `python`: users' objects as stages."""

import ast
import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import itertools
import json
import os
import random
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

# Python trusts a compiled module if the source's size and second are the same, and so misses edits.
sys.dont_write_bytecode = True
sys.path.append(os.path.dirname(__file__))  # For its two neighbours.
sys.stdout = sys.stderr  # The real one is for results.
try:
    import numpy as np
    import torch
    from trainyard_blocks import BlockCall, blocks_in
    from trainyard_calls import Misuse, explained, one_at_a_time
except ImportError as error:
    raise ImportError(
        f"{sys.executable} cannot import {error.name}: {error}; install pytorch and numpy for it, "
        "or set TRAINYARD_PYTHON"
    ) from None

Fields = dict[str, Any]


def tensor_library(version: str) -> str:
    if torch.__version__.split("+")[0].split(".")[:3] != version.split("."):
        raise Misuse(f"{sys.executable} has torch {torch.__version__}; install {version}")
    return str(Path(torch.__file__).parent / "lib" / "libtorch_python.so")


def targets_in(value: Any) -> Iterator[str]:
    """The modules that the tables with a `target` name."""
    if isinstance(value, dict) and isinstance(value.get("target"), str):
        yield value["target"].partition(":")[0]
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            yield from targets_in(item)


def files_in(value: Any) -> Iterator[Path]:
    """The files that texts among the arguments name."""
    if isinstance(value, dict | list):
        for _, item in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
            yield from files_in(item)
    elif isinstance(value, str) and os.path.isfile(value):
        yield Path(value).absolute()


def source_of(module: str) -> Path | None:
    """Without importing it."""
    parts = module.split(".")
    if file := getattr(sys.modules.get(module), "__file__", None):
        return Path(file)
    spec = None
    for count in range(1, len(parts) + 1):
        folders = spec.submodule_search_locations if spec else sys.path
        spec = importlib.machinery.PathFinder.find_spec(".".join(parts[:count]), folders or [])
        if spec is None:
            return None
    return Path(spec.origin) if spec and spec.origin else None


def imports_of(module: str, file: Path) -> Iterator[str]:
    """Those inside functions too, which may run only hours later."""
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    yield module.rpartition(".")[0]
    with contextlib.suppress(SyntaxError, ImportError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def sources_of(targets: list[str]) -> dict[str, str]:
    """The files of these modules, and of all that they import outside installed packages."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    found: dict[str, str] = {}
    waiting, seen = list(targets), {""}
    while waiting:
        module = waiting.pop()
        file = None if module in seen else source_of(module)
        seen.add(module)
        if file is None or not file.is_file():
            continue
        is_installed = "site-packages" in file.parts or any(map(file.is_relative_to, libraries))
        if module in targets or not is_installed:
            found[module] = str(file)
        if not is_installed and file.suffix == ".py":
            waiting += imports_of(module, file)
    return dict(sorted(found.items()))


class Stage:
    def __init__(self, options: Fields) -> None:
        self.options = options

    def inputs(self, _: Fields) -> Fields:
        modules = sources_of(list(targets_in(self.options)))
        files = [str(file) for file in files_in(self.options["arguments"])]
        return {"json": json.dumps({"modules": modules, "files": files})}


def create(kind: str, options: str, services: Fields) -> object:
    with explained():
        settings = json.loads(options) | services
        sys.path[:0] = [path for path in settings["paths"] if path not in sys.path]
        stage: object = globals()[kind](settings)
        return stage


def call(stage: object, method: str, fields: Fields) -> Fields:
    with explained():
        return {name: plain(value) for name, value in getattr(stage, method)(fields).items()}


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    with one_at_a_time:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield


class OwnGenerator(torch.overrides.TorchFunctionMode):
    """Keeps a loader worker's draws away from PyTorch's generator, which training uses."""

    DRAWS = frozenset(
        "bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial normal "  # noqa: SIM905
        "normal_ poisson rand rand_like randint randint_like randn randn_like random_ randperm "
        "uniform_".split()
    )

    def __init__(self, seed: int) -> None:
        self.generator = torch.Generator().manual_seed(seed % 2**64)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") in self.DRAWS and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self.generator}
        return function(*args, **kwargs)


def find(target: str) -> Any:
    module, _, name = target.partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def built(value: Any) -> Any:
    """Calls the tables that have a `target`."""
    if isinstance(value, list):
        return [built(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("target"), str) and ":" in value["target"]:
        return find(value["target"])(**built(value.get("arguments", {})))
    return {key: built(item) for key, item in value.items()}


def plain(value: Any) -> Any:
    """As text, a tensor, a list or a dictionary."""
    if isinstance(value, str | torch.Tensor):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        is_numbers = bool(value) and all(isinstance(item, int | float) for item in value)
        return torch.tensor(value) if is_numbers else [plain(item) for item in value]
    if hasattr(value, "getbands"):  # A picture of Pillow's.
        picture = value.convert("RGB") if value.mode in ("P", "CMYK") else value
        return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1).contiguous()
    if isinstance(value, int | float | np.ndarray | np.generic):
        tensor = torch.from_numpy(np.array(value, order="C"))
        return tensor.float() if tensor.is_floating_point() else tensor
    raise Misuse(f"it gave a {type(value).__name__}; return tensors, arrays, numbers or text")


def named(result: Any, names: list[str], option: str) -> Fields:
    if isinstance(result, Mapping):
        return {str(key): item for key, item in result.items() if item is not None}
    parts = result if isinstance(result, tuple | list) else [result]
    if len(parts) != len(names):
        raise Misuse(f"it gave {len(parts)} values, but `{option}` is {names}; name each")
    return dict(zip(names, parts, strict=True))


class Node(Stage):
    def __init__(self, function: Callable[..., Any], options: Fields) -> None:
        super().__init__(options)
        self.function = function
        self.module = function if isinstance(function, torch.nn.Module) else torch.nn.Module()
        self.module.to(options["device"])

    def run(self, fields: Fields) -> Any:
        with seeded(torch.initial_seed()):  # The host has seeded it for this micro-batch.
            if len(fields) == 1 and not self.takes(*fields):
                return self.function(*fields.values())
            return self.function(**fields)

    def takes(self, port: str) -> bool:
        try:
            function = getattr(self.function, "forward", self.function)
            parameter = inspect.signature(function).parameters.get(port)
        except ValueError:  # A built-in one.
            return False
        return parameter is not None and parameter.kind != parameter.POSITIONAL_ONLY

    def statistics(self, _: Fields) -> Fields:
        saved = self.module.state_dict()
        return {name: buffer for name, buffer in self.module.named_buffers() if name in saved}


class Model(Node):
    def __init__(self, options: Fields) -> None:
        with seeded(torch.initial_seed()):
            module = built(options)
        if not isinstance(module, torch.nn.Module):
            raise Misuse(
                f"{options['target']} gave a {type(module).__name__}, and no torch.nn.Module"
            )
        self.calls: dict[str, BlockCall] = {}
        self.numbers = itertools.count()
        blocks = blocks_in(module, options["blocks"])
        # Before the module goes to the device, where a rank may then hold only its shares.
        for block in blocks.values():
            options["declare_block"]({"tensors": list(block.parameters())})
        super().__init__(module, options)
        self.names = options["names"]
        for number, (name, block) in enumerate(blocks.items()):
            body = self.compiled(block.forward)
            block.forward = functools.partial(self.run_block, number, name, body)
        if not blocks and options["compile"] is not False:
            module.compile(**self.compile_arguments())

    def compile_arguments(self) -> Fields:
        return {} if self.options["compile"] is True else dict(built(self.options["compile"]))

    def compiled(self, function: Callable[..., Any]) -> Any:
        if self.options["compile"] is False:
            return function
        return torch.compile(function, **self.compile_arguments())

    def run_block(
        self, number: int, name: str, body: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Any:
        key = str(next(self.numbers))
        call = self.calls[key] = BlockCall(name, body, (arguments, keywords))
        request = {"block": str(number), "call": key, "tensors": call.inputs.take()}
        tensors = self.options["run_block"](request)["tensors"]
        assert call.outputs
        return call.outputs.filled(tensors)

    def run_body(self, fields: Fields) -> Fields:
        return {"tensors": self.calls[fields["call"]].run(fields["tensors"])}

    def forget(self, fields: Fields) -> Fields:
        del self.calls[fields["call"]]
        return {}

    def forward(self, fields: Fields) -> Fields:
        outputs = named(self.run(fields), self.names, "outputs")
        # Such as a cache of keys and values, which no other stage could use.
        return {
            name: value
            for name, value in outputs.items()
            if isinstance(value, torch.Tensor | str | list)
        }

    def weights(self, _: Fields) -> Fields:
        return dict(self.module.named_parameters(remove_duplicate=False))

    def train(self, _: Fields) -> Fields:
        self.module.train()
        for part in self.module.modules():
            trains = [parameter.requires_grad for parameter in part.parameters()]
            if trains and not any(trains):
                part.eval()
        return {}

    def evaluate(self, _: Fields) -> Fields:
        self.module.eval()
        return {}


class Loss(Node):
    def __init__(self, options: Fields) -> None:
        target, arguments = find(options["target"]), built(options["arguments"])
        is_class = inspect.isclass(target)
        super().__init__(
            target(**arguments) if is_class else functools.partial(target, **arguments), options
        )
        if any(parameter.requires_grad for parameter in self.module.parameters()):
            raise Misuse(
                "a loss cannot train parameters; make it a model, and follow it with the loss mean"
            )
        if arguments.get("reduction") == "sum":
            raise Misuse('a sum would be taken for a mean; set reduction = "none"')

    def forward(self, fields: Fields) -> Fields:
        result = self.run(fields)
        if isinstance(result, tuple) and len(result) == 2:
            return {"sum": result[0], "count": result[1]}
        if not isinstance(result, torch.Tensor):
            raise Misuse(
                f"it gave a {type(result).__name__}; return a tensor, or a sum and a count"
            )
        if result.dim() > 0:
            return {"sum": result.float().sum(), "count": result.numel()}
        samples = next((len(x) for x in fields.values() if torch.is_tensor(x) and x.dim() > 0), 1)
        return {"sum": result.float() * samples, "count": samples}


class Dataset(Stage):
    def __init__(self, options: Fields) -> None:
        super().__init__(options)
        with seeded(options["seed"]), OwnGenerator(options["seed"]):
            self.samples = built(options)
        if not hasattr(self.samples, "__len__") or not hasattr(self.samples, "__getitem__"):
            raise Misuse(
                f"what {options['target']} gave needs __len__ and __getitem__, for exact resumes"
            )
        self.names = options["names"]

    def facts(self, _: Fields) -> Fields:
        facts: Fields = {"size": len(self.samples)}
        if isinstance(classes := getattr(self.samples, "classes", None), list | tuple):
            facts |= {"classes": len(classes), "class_names": [str(name) for name in classes]}
        return {"json": json.dumps(facts)}

    def get(self, fields: Fields) -> Fields:
        seed = int(fields["seed"])
        with seeded(seed), OwnGenerator(seed):
            return named(self.samples[int(fields["index"])], self.names, "fields")
