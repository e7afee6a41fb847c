"""Plugins from elsewhere: built for another ABI or broken."""

import pytest

from tests.harness import BRIEF, BUILD, QUICKSTART

ABI = BUILD / "tests" / "abi"
TAGGED = "callback.extra.use=tagged"


def test_a_matching_plugin_is_loaded_only_if_the_pipeline_names_it(yard):
    path = f"plugins.paths={ABI / 'matching.so'}"
    yard.train(QUICKSTART, *BRIEF, path)
    assert not (yard.folder / "constructor-ran").exists()
    yard.train(QUICKSTART, *BRIEF, path, TAGGED)
    assert (yard.folder / "constructor-ran").exists()


@pytest.mark.parametrize(
    ("name", "tag"),
    [("other_major", "SDK 99."), ("newer_minor", "SDK 1.99"), ("other_torch", "LibTorch 2.0.")],
)
def test_another_abi_is_refused_before_its_constructor_runs(yard, name, tag):
    env = {"TRAINYARD_PLUGIN_PATH": str(ABI / f"{name}.so")}
    text = yard.fails("run", QUICKSTART, TAGGED, env=env)
    assert f"{name}.so is refused" in text and tag in text and "rebuild" in text
    assert "is refused" in yard("plugins", env=env).stderr
    assert not (yard.folder / "constructor-ran").exists()


def test_broken_and_foreign_files_stop_only_a_run_that_needs_them(yard):
    good = (ABI / "matching.so").read_bytes()
    for name, contents in {
        "empty": b"",
        "text": b"not a library\n" * 20,
        "cut": good[: len(good) // 2],
        "arm": good[:18] + b"\xb7\0" + good[20:],
        "foreign": (BUILD / "lib/libtrainyard_sdk.so").read_bytes(),
        "adamw": b"does not hide the bundled one",
    }.items():
        yard.write(f"junk/{name}.so", contents)
    assert yard.train(QUICKSTART, *BRIEF, "plugins.paths=junk").result["step"] == 4
    text = yard.fails("run", QUICKSTART, "plugins.paths=junk", TAGGED)
    assert "cut.so was passed over: it is truncated" in text and "another processor" in text


def test_two_plugins_with_one_component_must_be_told_apart(yard):
    for name in ("one", "two"):
        yard.write(f"mine/{name}.so", (ABI / "matching.so").read_bytes())
    assert '"one:tagged" or "two:tagged"' in yard.fails(
        "check", QUICKSTART, "plugins.paths=mine", TAGGED
    )
    yard("check", QUICKSTART, "plugins.paths=mine", "callback.extra.use=two:tagged")
