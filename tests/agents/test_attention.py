import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from agents.checks.attention import positions
from tests.support.commands import TINY, thinkfirst
from tests.support.lab import sql
from tests.support.servers import AnthropicServer, message_text

SMALL = ("--gen-length", 16, "--block-length", 8, "--template", "mini", "--data", "problems.jsonl")


@pytest.fixture
def sonnet(monkeypatch):
    """Problems of very different lengths, so that a batch of them is uneven."""
    rows = [{"question": f"What is {n} + 1?" + " Think." * 3 * n, "answer": n + 1} for n in range(12)]
    Path("problems.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with AnthropicServer(lambda body: "Add one" + " more" * (len(message_text(body)) % 3)) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "mock")
        yield server


def attention(*more, executor=TINY / "llada", status=0):
    result = thinkfirst("attention", "--executor", executor, "--planner", "sonnet", *SMALL, *more)
    assert result.status == status, result.err
    return result


def uniform_checkpoint():
    """With no queries, every key gets the same weight."""
    folder = Path(shutil.copytree(TINY / "llada", "uniform")).resolve()
    for shard in folder.glob("model-*.safetensors"):
        tensors = {name: each * ("q_proj" not in name) for name, each in load_file(shard).items()}
        shard.unlink()
        save_file(tensors, shard)
    return folder


def test_uniform_attention_gives_the_plan_its_share_of_tokens_and_changes_no_text(sonnet):
    folder = uniform_checkpoint()
    (run,) = attention("--limit", 3, "--batch-size", 3, "--json", executor=folder).json
    traces = thinkfirst("traces", "--run", run["run_id"], "--json").json
    assert len({trace["input_tokens"] for trace in traces}) == 3
    own = [(trace["spans"]["plan"][1] - trace["spans"]["plan"][0]) / (trace["input_tokens"] + 16) for trace in traces]
    assert [step["step"] for step in run["steps"]] == list(range(8))
    for step in run["steps"]:
        assert step["share"]["plan"]["value"] == pytest.approx(sum(own) / 3, abs=1e-6)
        assert [excess["value"] for excess in step["excess"].values()] == pytest.approx([1] * 4, abs=1e-5)

    plain = ("--executor", folder, "--planner", "sonnet", *SMALL, "--limit", 3, "--batch-size", 1, "--db", "plain.db")
    assert thinkfirst("eval", *plain).status == 0
    unprobed = thinkfirst("traces", "--run", 1, "--db", "plain.db", "--json").json
    assert [trace["token_ids"] for trace in traces] == [trace["token_ids"] for trace in unprobed]
    assert run["text_changed"] == []


def test_ten_problems_are_probed_once_and_a_new_step_keeps_the_old_ones(sonnet):
    (first,) = attention("--probe-steps", "0,4", "--probe-layers", "1", "--json").json
    assert (first["n"], first["probed"], first["layers"]) == (10, 10, [1])
    (again,) = attention("--probe-steps", "0,4", "--probe-layers", "1", "--json").json
    assert again == {**first, "probed": 0}
    (other,) = attention("--probe-steps", "7", "--probe-layers", "1", "--limit", 2, "--json").json
    assert (other["n"], other["probed"], [step["step"] for step in other["steps"]]) == (2, 2, [7])
    assert attention("--probe-steps", "0,4", "--probe-layers", "1", "--json").json == [again]
    assert len(sonnet.requests) == 10


def test_several_conditions_give_figures_6_and_7_here_and_in_the_report(sonnet):
    flags = ("--corrupt", "none,random-tokens", "--limit", 2, "--probe-steps", "0,7")
    result = attention(*flags, "--output", "plots", "--to", "svg")
    assert result.out.count("On 2 problems, at step 0") == 2
    assert max(map(len, result.out.splitlines())) <= 80
    assert "random-tokens" in Path("plots/figure-7.svg").read_text()
    assert "by layer" in Path("plots/figure-6.svg").read_text()
    assert {"figure-6", "figure-7"} <= {
        figure["id"] for figure in thinkfirst("report", "--paper", "--json").json["figures"]
    }


def test_under_a_threshold_the_steps_are_those_that_were_taken(sonnet):
    flags = ("--threshold", 0.001, "--limit", 2, "--json")
    (run,) = attention(*flags).json
    passes = max(trace["forward_passes"] for trace in thinkfirst("traces", "--run", 1, "--json").json)
    assert [step["step"] for step in run["steps"]] == list(range(passes))
    assert attention(*flags).json[0]["probed"] == 0


def test_attention_for_another_text_than_the_stored_one_is_not_kept(sonnet, monkeypatch):
    from agents.models.local.model import DiffusionModel

    real = DiffusionModel.attention

    async def drifting(self, *arguments):
        first, *rest = await real(self, *arguments)
        return [replace(first, reply=replace(first.reply, text="drifted")), *rest]

    monkeypatch.setattr(DiffusionModel, "attention", drifting)
    result = attention("--limit", 2, "--probe-steps", "0", "--json", status=1)
    assert "--deterministic" in result.err
    assert (result.json[0]["n"], len(result.json[0]["text_changed"])) == (1, 1)
    assert sql("select count(*) from attention") == [(1,)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--probe-layers", "3"), "numbers from 0 to 2"),
        (("--probe-steps", "0,-1"), "no step '-1'"),
        (("--executor", "haiku"), "not a diffusion model"),
        (("--output", "plots.html"), "named as html"),
        (("--to", "svg"), "without --output"),
    ],
)
def test_bad_input_is_refused_before_a_plan_is_bought(sonnet, flags, message):
    assert message in attention(*flags, status=2).err
    assert sonnet.requests == []


def test_the_default_grid_is_the_papers_and_takes_in_both_ends():
    assert positions(None, 32, 9, "layer") == [0, 4, 8, 12, 16, 19, 23, 27, 31]
    steps = positions(None, 128, 17, "step")
    assert (len(steps), steps[0], steps[-1]) == (17, 0, 127)
    assert positions(None, 3, 9, "layer") == positions("all", 3, 9, "layer") == [0, 1, 2]
