import json
import struct
import zipfile
import zlib
from pathlib import Path

import pytest
import zstandard

from agents.data import load_dataset
from agents.importers import inspect_logs
from tests.support.commands import thinkfirst

DATE = "2026-01-02T03-04-05.678"
HEADER = {"status": "success", "eval": {"task": "inspect_evals/gsm8k", "model": "openai/tiny"}}


def load(kind, *arguments):
    return thinkfirst("import", *arguments, "--from", kind, "--json")


def traces(run=1):
    return thinkfirst("traces", "--run", run, "--json").json


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def lm_eval_line(index, text, name, score):
    doc = {"question": f"What is {index}?", "answer": f"It is.\n#### {index}"}
    return {
        "doc_id": index,
        "doc": doc,
        "target": doc["answer"],
        "resps": [[text]],
        "filtered_resps": [text],
        "arguments": {"gen_args_0": {"arg_1": {"until": ["Q"]}, "arg_0": "Q"}},
        "filter": name,
        "metrics": ["exact_match"],
        "exact_match": score,
    }


def test_lm_eval_counts_a_document_once_under_one_filter():
    scores = {"strict-match": [1.0, 0.0, 0.0], "flexible-extract": [1.0, 1.0, 0.0]}
    texts = ["#### 0", "\\boxed{1}", "\\boxed{7}"]
    rows = [lm_eval_line(at, texts[at], name, score) for name in scores for at, score in enumerate(scores[name])]
    file = write_lines(f"samples_gsm8k_{DATE}.jsonl", rows)
    Path(f"results_{DATE}.json").write_text('{"model_name": "org/tiny", "n-samples": {"gsm8k": {"effective": 9}}}')
    result = load("lm-eval", file, f"results_{DATE}.json")
    assert "took 'strict-match'" in result.err and "3 of the 9" in result.err
    assert (result.json[0]["benchmark"], result.json[0]["executor_model"]) == ("gsm8k", "org/tiny")
    assert [(t["problem"], t["gold"], t["correct"]) for t in traces()][:2] == [
        ("What is 0?", "0", True),
        ("What is 1?", "1", False),
    ]
    assert traces()[0]["prompt"] == "Q"
    assert load("lm-eval", file, "--filter", "flexible-extract").json[0]["accuracy"] == pytest.approx(2 / 3)
    assert "on 1 of 3" in load("lm-eval", file, "--benchmark", "gsm8k").err
    assert traces(3)[1]["verdicts"]["default"]["kind"] == "numeric"
    assert load("lm-eval", file, "--filter", "none").status == 2


def test_a_log_likelihood_task_has_no_text_and_pairs_with_our_layout():
    doc = {"id": "a", "question": "Hot?", "choices": {"label": ["A", "B"], "text": ["Ice", "Sun"]}, "answerKey": "B"}
    line = {"doc_id": 0, "doc": doc, "target": "1", "resps": [[["-2.0", "False"]], [["-1.0", "True"]]]}
    file = write_lines(f"samples_arc_challenge_{DATE}.jsonl", [{**line, "acc": 1.0, "acc_norm": 0.0}])
    (run,) = load("lm-eval", file, "--metric", "acc_norm", "--benchmark", "arc_challenge").json
    (ours,) = load_dataset("arc-challenge", Path(write_lines("arc.jsonl", [doc]))).problems
    assert (run["benchmark"], run["accuracy"]) == ("arc-challenge", 0)
    assert [(t["problem"], t["gold"], t["completion"]) for t in traces()] == [(ours.text, ours.gold, None)]


def inspect_sample(index, value, epoch=1, **more):
    output = {"model": "tiny-1", "choices": [{"message": {"content": "attachment://a"}, "stop_reason": "stop"}]}
    return {
        "id": index,
        "epoch": epoch,
        "input": [{"role": "user", "content": f"What is {index}?"}],
        "target": str(index),
        "output": output,
        "attachments": {"a": "\\boxed{2}"},
        "scores": value and {"match": {"value": value}},
        **more,
    }


def eval_file(samples, header="header.json"):
    with zipfile.ZipFile("log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(header, json.dumps(HEADER if header == "header.json" else {"eval": HEADER["eval"]}))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
    return Path("log.eval")


def test_an_unfinished_inspect_log_keeps_errors_apart_from_wrong_answers():
    failed = inspect_sample(3, None, error={"message": "CancelledError"})
    samples = [inspect_sample(10, "P"), inspect_sample(2, "C"), failed, inspect_sample(1, "I"), inspect_sample(4, None)]
    result = load("inspect", eval_file(samples, "_journal/start.json"))
    assert "did not finish" in result.err
    assert (result.json[0]["benchmark"], result.json[0]["executor_model"]) == ("gsm8k", "tiny-1")
    assert [(t["problem_id"], t["status"], t["score"]) for t in traces()] == [
        *(("1", "ok", 0), ("2", "ok", 1), ("3", "error", None), ("4", "ungraded", None), ("10", "ok", 0.5))
    ]
    assert traces()[0]["completion"] == "\\boxed{2}"
    Path("log.json").write_text(json.dumps({**HEADER, "samples": samples}))
    assert load("inspect", "log.json").json[0]["added"] == 0


def test_epochs_are_seeds_of_one_arm_even_where_one_is_incomplete():
    samples = [inspect_sample(1, "C"), inspect_sample(2, "C"), inspect_sample(1, "I", epoch=2)]
    first, second = load("inspect", eval_file(samples), "--name", "x").json
    assert [(run["name"], run["seeds"], run["n"]) for run in (first, second)] == [("x", [1], 2), ("x", [2], 1)]
    assert first["data_hash"] == second["data_hash"]


def test_a_log_packed_with_zstandard_is_read():
    content = json.dumps(inspect_sample(2, "C")).encode()
    with zipfile.ZipFile(eval_file([]), "a") as archive:
        archive.writestr("samples/2_epoch_1.json", zstandard.compress(content))
    data = bytearray(Path("log.eval").read_bytes())
    entry = data.rindex(b"PK\x01\x02")  # the member's record in the directory: method, checksum and full size
    for layout, offset, value in (("<H", 10, 93), ("<I", 16, zlib.crc32(content)), ("<I", 24, len(content))):
        struct.pack_into(layout, data, entry + offset, value)
    Path("log.eval").write_bytes(data)
    assert load("inspect", "log.eval").json[0]["accuracy"] == 1


def test_a_damaged_or_oversized_log_gets_one_line(monkeypatch):
    whole = eval_file([inspect_sample(1, "C", metadata={"padding": "x" * 5000})]).read_bytes()
    inside = whole.index(b"samples/") + 40
    monkeypatch.setattr(inspect_logs, "_MAX_MEMBER", 2000)
    assert "unpacks to more than" in load("inspect", "log.eval").err
    monkeypatch.setattr(inspect_logs, "_MAX_MEMBER", 10_000)
    for content, message in (
        (whole[:-30], "damaged"),
        (whole[:inside] + b"\xff" * 8 + whole[inside + 8 :], "damaged"),
        (eval_file([], "other.json").read_bytes(), "no header.json"),
        (eval_file([]).read_bytes(), "no samples"),
        (eval_file([inspect_sample(1, 7)]).read_bytes(), "score from 0 to 1"),
        (b'{"generations": []}', "not an Inspect log"),
    ):
        Path("log.eval").write_bytes(content)
        result = load("inspect", "log.eval")
        assert (result.status, result.err.count("\n")) == (2, 1)
        assert message in result.err


def test_real_logs_keep_their_verdicts(shared):
    folder = shared / "data" / "imports"
    runs = load("lm-eval", *(folder / "lm-eval").glob("samples_*")).json
    assert [[t["score"] for t in traces(run["id"])] for run in runs] == [[1, 0, 0], [1, 0, 1]]
    assert [t["problem_id"] for t in thinkfirst("traces", "--run", 2, "--fixed", "--against", 1, "--json").json] == [
        "18"
    ]
    (run,) = load("inspect", *(folder / "inspect").glob("2025-02*.eval")).json
    assert (run["n"], [t["problem_id"] for t in traces(run["id"]) if not t["correct"]]) == (10, ["3", "7"])


MBPP = Path(__file__).parents[2] / "data/files/samples_mbpp_2026-01-02T03-04-05.000001.jsonl"


def test_lm_evals_mbpp_samples_get_our_layout_and_can_be_graded_again():
    from agents.grading import sandbox_status

    if not sandbox_status()[0]:
        pytest.skip(sandbox_status()[1])
    (run,) = thinkfirst("import", MBPP, "--from", "lm-eval", "--grader", "code", "--json").json
    (trace,) = thinkfirst("traces", "--json").json
    assert (run["benchmark"], run["accuracy"]) == ("mbpp", 1) and trace["problem"].endswith("assert twice(2)==4")


def test_lm_evals_results_name_the_model_under_any_output_path_and_repeats_are_seeds():
    line = {"doc_id": 0, "doc": {"question": "1+1?", "answer": "2"}, "resps": [["2", "3"]], "exact_match": 1}
    samples, results = Path("samples_sums_2026-01-02T03-04-05.1.jsonl"), Path("x_2026-01-02T03-04-05.1.json")
    samples.write_text(json.dumps(line))
    results.write_text(json.dumps({"model_name": "org/model"}))
    runs = thinkfirst("import", samples, results, "--from", "lm-eval", "--grader", "numeric", "--json").json
    assert [(run["executor"], run["seeds"], run["accuracy"]) for run in runs] == [
        ("org/model", [0], 1),
        ("org/model", [1], 0),
    ]
