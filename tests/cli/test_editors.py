"""What editors and shells get: the schema, Mermaid and completion."""

import json
import subprocess

import jsonschema
import tomllib

from tests.harness import BINARY, QUICKSTART, ROOT


def test_every_shipped_file_fits_the_schema_and_misspelt_ones_do_not(yard):
    schema = json.loads(yard("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    files = [*ROOT.glob("pipelines/**/*.toml"), *ROOT.glob("configs/**/*.toml")]
    assert len(files) > 40
    for file in files:
        assert [
            error.json_path for error in validator.iter_errors(tomllib.loads(file.read_text()))
        ] == [], file
    assert validator.is_valid(tomllib.loads(yard("show", QUICKSTART).stdout))
    for right, wrong in (
        ("batch_size", "batchsize"),
        ("[loss.ce]", "[los.ce]"),
        ('"adamw"', '"adamv"'),
        ("lr = 3e-3", "momentum = 0.9"),
        ("warmup", "warm_up"),
        ("mean =", "means ="),
        ("epochs = 5", 'epochs = "five"'),
        ('"max"', '"most"'),
    ):
        assert right in QUICKSTART.read_text()
        assert not validator.is_valid(
            tomllib.loads(QUICKSTART.read_text().replace(right, wrong))
        ), wrong
    assert schema["properties"]["run"]["properties"]["seed"]["description"]


def test_the_graph_comes_as_mermaid(yard):
    lines = yard("graph", QUICKSTART, "--mermaid").stdout.splitlines()
    assert lines[0].startswith("flowchart") and sum("-->" in line for line in lines) == 5


def test_bash_completes_commands_flags_and_components(yard):
    def completed(*words):
        script = f"""source <({BINARY} completion bash); COMP_WORDS=({BINARY} "$@"); COMP_CWORD=$#
        _trainyard; echo "${{COMPREPLY[@]}}\""""
        return subprocess.check_output(["bash", "-c", script, "bash", *words], text=True).split()

    assert completed("re") == ["resume", "replay", "report"]
    assert completed("run", "a.toml", "--ra") == ["--ranks"]
    assert completed("plugins", "adam") == ["adamw"]
    assert completed("new-plugin", "lo") == ["loss", "logger"]
