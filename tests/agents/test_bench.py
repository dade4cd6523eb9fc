"""The bench command. No test here depends on how fast anything is."""

from tests.support.commands import TINY, thinkfirst
from tests.support.lab import write_problems
from tests.support.masked_lms import build


def test_the_command_prints_a_table_or_one_json_document(monkeypatch):
    monkeypatch.setattr("executor.benchmark._MATMUL_SIZES", (64,))
    arguments = ("bench", "--executor", TINY / "llada", "--device", "cpu", "--prompts", 2, "--steps", 4)
    table = thinkfirst(*arguments, "--quantize", "int8").out
    assert "dual cache" in table
    assert "float32 with int8 weights" in " ".join(table.split())
    document = thinkfirst(*arguments, "--threshold", 0.5, "--json").json
    narrowed = thinkfirst(*arguments, "--focus", 8, "--commit", "frechet", "--json").json["timings"]
    assert [timing["path"] for timing in narrowed[-2:]] == ["dual cache, focus 8", "dual cache, focus 8, frechet"]
    assert narrowed[-2]["flops"] < narrowed[-3]["flops"]
    assert document["workload"]["steps"] == 4
    assert document["timings"][-1]["path"] == "dual cache, threshold"
    assert all(timing["peak_bytes"] > 0 and timing["problems_per_second"] > 0 for timing in document["timings"])
    assert "is not one" in thinkfirst("bench", "--executor", "sonnet").err


def test_a_cache_is_refused_before_any_work_and_left_out_of_bench_accuracy(tmp_path):
    build("Bert", tmp_path / "bert")
    write_problems(2)
    (tmp_path / "thinkfirst.toml").write_text(
        '[models.tiny]\nmodel = "./bert"\ntemplate = "mini"\ndecoding = { gen_length = 8, steps = 8, block_length = 8 }'
    )
    flags = ("--executor", "tiny", "--data", "sums.jsonl", "--planner", "none")
    refused = thinkfirst("eval", *flags, "--cache", "dual")
    assert (refused.status, "stock masked LM" in refused.err) == (2, True), refused.err
    rows = thinkfirst("bench", "--accuracy", *flags, "--json").json
    assert [row["path"] for row in rows] == ["exact", "threshold 0.9", "frechet"]
    assert "stock masked LM" in thinkfirst("bench", "--accuracy", *flags, "--window", 4).err
