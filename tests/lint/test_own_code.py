"""The module that narrows clang-tidy's view hides none of the project's code from it."""

import re
import subprocess

from tests.harness import BUILD, ROOT


def test_faults_are_found_in_sources_headers_and_templates(yard):
    yard.write("core/part.hpp", "#include <string>\ninline int* nothing() { return 0; }\n")
    source = yard.write(
        "core/part.cpp",
        """#include "part.hpp"
        namespace outer {
        int _Reserved;
        template <class T> auto length(T text) { T b = std::move(text); return text.size(); }
        auto used = length(std::string());
        }""",
    )
    module, config = BUILD / "tests/lint/own_code.so", ROOT / ".clang-tidy"
    command = ["clang-tidy", f"--load={module}", f"--config-file={config}", source, "--"]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    assert set(re.findall(r"part\.(.pp:\d+):.*error: .*\[([a-z-]+)", report)) >= {
        ("hpp:2", "modernize-use-nullptr"),
        ("cpp:3", "clang-diagnostic-reserved-identifier"),
        ("cpp:4", "bugprone-use-after-move"),
    }
