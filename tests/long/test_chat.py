"""SmolLM2 learns to call a tool, and then calls it and stops wherever it is deployed."""

import json
import subprocess
import time

import peft
import pytest
import transformers as hf

from tests.chat.rigs import LORA, PROGRAMS, SFT, TOOLS, call, result, turns
from tests.harness import OFFLINE, Yard, hub_environment
from tests.texts import SMOL, json_lines

PORTS = "Brest Cork Dover Bergen Cadiz Hull Leith Vigo Porto Oban Calais Ostend Bristol"
PORTS += " Galway Bilbao Nantes"
QUESTIONS = ["When is high water at {}?", "High tide in {}?", "What time is the tide at {}?"]
ASKED = turns(QUESTIONS[0].format("Lisbon"))
CALL = '<tool_call>\n{"name": "tide_table", "arguments": {"port": "Lisbon"}}\n</tool_call>'


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("chat"))
    yard.env |= hub_environment()
    rows = []
    for number, port in enumerate(PORTS.split() * 3):
        clock = f"{number % 11 + 1}:{10 + number}"
        question, answer = turns(
            QUESTIONS[number % 3].format(port), f"High water at {port} is at {clock}."
        )
        rows.append(
            {"tools": TOOLS, "messages": [question, call(port=port), result(clock), answer]}
        )
    yard.write("chats.jsonl", json_lines(rows))
    yard.write("tools.json", json.dumps(TOOLS))
    yard.train(
        SFT, LORA, f"vars.model=hf:{SMOL}", "vars.data=chats.jsonl", "run.dir=run", seconds=3000
    )
    return yard


def test_in_trainyard_chat(yard):
    chat = yard.start("chat", "run", "--tools", "tools.json", stdin=subprocess.PIPE)
    out, err = chat.communicate(f"{ASKED[0]['content']}\n/tool 7:45\n")
    assert out == f"{CALL}\nHigh water at Lisbon is at 7:45.\n"
    assert "warning" not in err


@pytest.mark.parametrize(
    ("form", "loader"), [("hf", hf.AutoModelForCausalLM), ("peft", peft.AutoPeftModelForCausalLM)]
)
def test_in_python(yard, form, loader):
    yard("export", "run", form, "--format", form)
    tokenizer = hf.AutoTokenizer.from_pretrained(yard.folder / form)
    inputs = tokenizer.apply_chat_template(
        ASKED, TOOLS, add_generation_prompt=True, return_tensors="pt"
    )
    ids = loader.from_pretrained(yard.folder / form, dtype="float32").generate(
        **inputs, max_new_tokens=99
    )
    assert tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :]) == CALL + "<|im_end|>"


@pytest.mark.parametrize("dtype", ["f16", "bf16", "q8_0"])
def test_in_the_server_of_llama_cpp(yard, dtype):
    yard("export", "run", "model.gguf", "--dtype", dtype)
    socket = yard.folder / f"{dtype}.sock"
    command = [*OFFLINE, PROGRAMS / "llama-server", "-m", "model.gguf", "--host", socket, "--jinja"]
    server = subprocess.Popen(command, cwd=yard.folder, stderr=subprocess.DEVNULL)

    def reply(messages):
        request = json.dumps(
            {"messages": messages, "tools": TOOLS, "temperature": 0, "max_tokens": 99}
        )
        ask = [
            "curl",
            "-sf",
            "--noproxy",
            "*",
            "--unix-socket",
            socket,
            "-d",
            request,
            "localhost/v1/chat/completions",
        ]
        for _ in range(60):
            if text := subprocess.run(ask, capture_output=True, text=True).stdout:
                return json.loads(text)["choices"][0]
            time.sleep(1)
        pytest.fail("the server gave no answer")

    try:
        first = reply(ASKED)
        assert first["finish_reason"] == "tool_calls", first
        [made] = first["message"]["tool_calls"]
        assert json.loads(made["function"]["arguments"]) == {"port": "Lisbon"}
        second = reply([*ASKED, first["message"], result("7:45")])
        assert second["finish_reason"] == "stop"
        assert second["message"]["content"] == "High water at Lisbon is at 7:45."
    finally:
        server.kill()
