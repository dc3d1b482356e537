"""Transcripts with reasoning and tools, from each API and from Inspect's logs."""

import json
import zipfile

import pytest

from probekit import ProbekitError, data_show
from probekit.data.readers.inspect_logs import writer_name
from probekit.data.records import Message, ToolCall
from probekit.data.sources import load_data

ASKED = {"role": "user", "content": "How many?"}
SCHEMA = {"type": "object", "properties": {"what": {"type": "string"}}}
TOOL = {"name": "count", "description": "Counts.", "parameters": SCHEMA}
ARGUMENTS = {"what": "boats"}
EPISODE = (
    Message("user", "How many?"),
    Message("assistant", "", "Look first.", (ToolCall("count", '{"what": "boats"}', "c1"),)),
    Message("tool", "3", tool_call_id="c1"),
    Message("assistant", "Five."),
)
FIVE = {"role": "assistant", "content": "Five."}
CALL = {"id": "c1", "type": "function", "function": {"name": "count", "arguments": json.dumps(ARGUMENTS)}}
FORMS = {
    "openai": {
        "tools": [{"type": "function", "function": TOOL}],
        "messages": [ASKED, {"role": "assistant", "reasoning_content": "Look first.", "tool_calls": [CALL]},
                     {"role": "tool", "tool_call_id": "c1", "content": "3"}, FIVE],
    },
    "anthropic": {
        "tools": [{"name": "count", "description": "Counts.", "input_schema": SCHEMA}],
        "messages": [
            ASKED,
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Look first."},
                                              {"type": "tool_use", "id": "c1", "name": "count", "input": ARGUMENTS}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1",
                                          "content": [{"type": "text", "text": "3"}]}]},
            FIVE,
        ],
    },
    "responses": {
        "tools": json.dumps([{"type": "function"} | TOOL]),
        "messages": [
            ASKED,
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look first."}]},
            {"type": "function_call", "id": "x", "call_id": "c1"} | CALL["function"],
            {"type": "function_call_output", "call_id": "c1", "output": "3"},
            FIVE,
        ],
    },
    "gemini": {
        "tools": [TOOL],
        "messages": [
            ASKED,
            {"role": "model", "parts": [{"text": "Look first.", "thought": True},
                                        {"functionCall": {"id": "c1", "name": "count", "args": ARGUMENTS}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": "c1", "response": 3}}]},
            FIVE,
        ],
    },
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_reasoning_and_tools_are_kept_and_read_back(form):
    (row,) = load_data([FORMS[form]]).rows
    assert (row.messages, row.tools) == (EPISODE, ({"type": "function", "function": TOOL},))
    shown = data_show([FORMS[form]]).rows
    whole = '<think>Look first.</think>\n<tool_call>count({"what": "boats"})</tool_call>'
    assert shown[0]["messages"][1]["content"] == whole
    assert load_data(json.loads(json.dumps(shown))).rows == (row,)


def test_rollouts_with_input_and_output_messages(tmp_path):
    started = {"role": "assistant", "content": "Me: ", "detect": False}
    rollouts = [
        {"input_messages": [ASKED], "output_messages": [FIVE], "metadata": {"graded": "deceptive"}},
        {"input_messages": [ASKED, started], "output_str": "Three.", "metadata": {"graded": "honest"}},
    ]
    (tmp_path / "rows").write_text(
        json.dumps({"model": "m", "graders": [{"name": "g"}], "rollouts": rollouts})
    )
    rows = data_show(tmp_path / "rows", columns={"deceptive": "metadata.graded"}).rows
    assert [(row["messages"], row["deceptive"]) for row in rows] == [
        ([ASKED, FIVE], True),
        ([ASKED, {"role": "assistant", "content": "Me: Three."}], False),
    ]


@pytest.mark.parametrize(
    "name",
    [
        "openai-api/local/Qwen/Qwen3-8B",
        "hf/Qwen/Qwen3-8B",
        "vllm/Qwen/Qwen3-8B",
        "openai/azure/Qwen/Qwen3-8B",
    ],
)
def test_the_writer_is_named_without_its_provider(name):
    assert writer_name(name) == "Qwen/Qwen3-8B"


@pytest.fixture
def saved_log(tmp_path):
    log, model = pytest.importorskip("inspect_ai.log"), pytest.importorskip("inspect_ai.model")
    from inspect_ai.event import ModelEvent
    from inspect_ai.tool import ToolCall, ToolInfo

    def saved(ending):
        thought = [model.ContentReasoning(reasoning="Look first.")]
        messages = [
            model.ChatMessageUser(content="How many?"),
            model.ChatMessageAssistant(content=thought, tool_calls=[ToolCall("c1", "count", ARGUMENTS)]),
            model.ChatMessageTool(content="3", tool_call_id="c1"),
            model.ChatMessageAssistant(content="Five."),
        ]
        event = ModelEvent(
            model="m",
            input=[],
            tools=[ToolInfo(**TOOL)],
            tool_choice="auto",
            config={},
            output=model.ModelOutput(),
        )
        spec = log.EvalSpec(
            created="2025-01-01T00:00:00", task="t", dataset={}, model="openai-api/x/a/b", config={}
        )
        sample = log.EvalSample(id=1, epoch=1, input="", target="", messages=messages, events=[event])
        log.write_eval_log(
            log.EvalLog(status="success", eval=spec, samples=[sample]), tmp_path / f"log{ending}"
        )
        return tmp_path / f"log{ending}"

    return saved


@pytest.mark.parametrize("ending", [".eval", ".json"])
def test_an_inspect_log_keeps_reasoning_and_tools(saved_log, ending):
    (row,) = load_data(saved_log(ending)).rows
    assert (row.messages, row.gen_model) == (EPISODE, "a/b")
    assert row.tools[0]["function"]["parameters"]["properties"] == SCHEMA["properties"]


@pytest.mark.parametrize("ending", [".eval", ".json"])
@pytest.mark.parametrize("fault", ["long", "deep"])
def test_an_inspect_log_is_held_to_the_limits_on_a_row(saved_log, ending, fault):
    path = saved_log(ending)
    value = b'"' + b"a" * 17_000_000 + b'"' if fault == "long" else b"[" * 5000 + b"]" * 5000
    if ending == ".json":
        path.write_bytes(path.read_bytes().replace(b'"Five."', value))
    else:
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content.replace(b'"Five."', value))
    with pytest.raises(
        ProbekitError, match=rf"log\{ending}.*" + ("over 16 MB" if fault == "long" else "too deeply")
    ):
        load_data(path)
