"""Users' datasets, transforms and collators, which loader workers call."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from trainyard_calls import Misuse
from trainyard_objects import Fields, OwnGenerator, Stage, built, callable_of, named, seeded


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


def copied(value: Any) -> Any:
    """A sample's tensors may be a dataset's own memory, which a change in place would spoil."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [copied(item) for item in value]
    return value.clone() if torch.is_tensor(value) else value


class DataFunction(Stage):
    def __init__(self, options: Fields) -> None:
        super().__init__(options)
        with seeded(options["seed"]), OwnGenerator(options["seed"]):
            self.function = callable_of(options)

    def run(self, fields: Fields, arguments: list[Any]) -> Any:
        seed = int(fields["seed"])
        arguments = copied(arguments)
        with seeded(seed), OwnGenerator(seed):
            return self.function(*arguments)


class Transform(DataFunction):
    def apply(self, fields: Fields) -> Fields:
        names = self.options["names"]
        result = named(self.run(fields, fields["values"]), names, "outputs")
        if result.keys() != set(names):
            raise Misuse(f"it gave {list(result)}, but `outputs` is {names}; name each")
        return result


class Collator(DataFunction):
    def collate(self, fields: Fields) -> Fields:
        # `place` says where a sample lies, which a function that pads every field cannot take.
        samples = fields["samples"]
        places = [sample.pop("place") for sample in samples if "place" in sample]
        batch = self.run(fields, [samples])
        if not isinstance(batch, Mapping):
            raise Misuse(f"it gave a {type(batch).__name__}; return a dictionary of fields")
        return named(batch, [], "") | ({"place": places} if places else {})
