"""Every key that a pipeline may have, from the schema. Run alone, it prints their defaults."""

import json
import subprocess

from tests.harness import BINARY


def keys_in(schema, path):
    for name, option in schema.get("properties", {}).items():
        if isinstance(option, dict):
            yield f"{path}.{name}", option
            yield from keys_in(option, f"{path}.{name}")
    for inner in [schema.get("items"), *schema.get("anyOf", [])]:
        if isinstance(inner, dict):
            yield from keys_in(inner, path)
    for rule in schema.get("allOf", []):
        yield from keys_in(rule["then"], f"{path}({rule['if']['properties']['use']['enum'][-1]})")


def keys():
    schema = json.loads(subprocess.check_output([BINARY, "schema"], env={}))
    sections = schema["properties"] | schema["definitions"]
    return {key: option for name in sections for key, option in keys_in(sections[name], name)}


if __name__ == "__main__":
    lines = [f"{json.dumps(key)}: {json.dumps(x.get('default'))}" for key, x in keys().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
