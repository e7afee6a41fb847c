"""The pages of docs/reference, from `trainyard plugins`. Run alone, it writes them."""

import re
import subprocess

import tomllib

from tests.harness import BINARY, ROOT

FOLDER = ROOT / "docs/reference"
NOTICE = (
    "<!-- Written by `./x exec python -m tests.reference`, from what each component declares. -->"
)


def plugins(*words):
    return subprocess.check_output([BINARY, "plugins", *words], env={}, text=True)


def code(escaped):
    return "`" + re.sub(r"\\([*_])|`", r"\1", escaped).replace("&lt;", "<") + "`"


def as_markdown(text):
    text = text.replace("<", "&lt;").replace("*", r"\*").replace("_", r"\_")
    text = re.sub(r"`([^`\n]*)`", lambda m: code(m[1]), text)
    text = re.sub(
        r"^  (\S+) \(required\)\n {6}", lambda m: f"- {code(m[1])} (required): ", text, flags=re.M
    )
    text = re.sub(r"^  (\S.*)\n {6}", lambda m: f"- {code(m[1])}: ", text, flags=re.M)
    text = re.sub(
        r"^  (\S+) *(.*)", lambda m: f"- {code(m[1])}: {m[2]}".rstrip(": "), text, flags=re.M
    )
    return re.sub(r"^(\w.*:)\n-", r"\1\n\n-", text, flags=re.M).strip()


def page(kind):
    parts = re.split(rf"^{kind} (\S+), from .*/(\w+)\.so\n  ", plugins(kind), flags=re.M)[1:]
    sections, shared = [], ""
    for name, plugin, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        own, _, shared = text.partition("The host's keys:")
        sections.append(f"## {name}\n\nFrom `{plugin}.so`. {as_markdown(own)}")
    if shared:
        sections.insert(0, f"## The host's keys\n\n{as_markdown(shared)}")
    return "\n\n".join(sections)


def inherited(file, key):
    description = tomllib.loads(file.read_text())
    bases = (inherited(file.parent / base, key) for base in description.get("extends", []))
    return description.get(key) or next(filter(None, bases), None)


def families():
    rows = []
    for file in (ROOT / "families").glob("*.toml"):
        own = tomllib.loads(file.read_text())
        tried = ", ".join(f"`{name}`" for name in own.get("tried", [])) or "no"
        family = f"[{file.stem}](../../families/{file.name})"
        rows.append(f"| `{inherited(file, 'model')}` | {family} | {own['title']} | {tried} |")
    return (
        "# Supported models\n\nEach family is tested beside its own library on small random "
        "models. The last column names the\npublished weights on which the outputs were compared "
        "too. [Published models](../models.md) shows how to\nuse them.\n\n"
        "| `use` | `family` | Models | Tried on real weights |\n|---|---|---|---|\n"
    ) + "\n".join(sorted(rows))


def pages():
    kinds = re.findall(r"^\w+$", plugins(), re.M)
    bodies = {"run": as_markdown(plugins("run"))} | {kind: page(kind) for kind in kinds}
    index = "\n".join(f"- [{name}]({name}.md)" for name in bodies)
    files = {f"{name}.md": f"# {name}\n\n{body}" for name, body in bodies.items()}
    files["families.md"] = families()
    index += "\n- [supported models](families.md)"
    files["README.md"] = (
        "# Reference\n\nThe keys of `[run]`, and every bundled component by kind. Changing an "
        "incidental one\nkeeps a run in [its folder](../checkpoints.md#stopping-and-resuming)."
        f"\n\n{index}"
    )
    return {name: f"{NOTICE}\n{text}\n" for name, text in files.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
