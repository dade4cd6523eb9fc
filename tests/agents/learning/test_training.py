"""`train planner` and `train executor`, for a few steps on the bundled models."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file

import executor
from agents.data.mini_math.benchmarks import plan
from agents.data.mini_math.generator import USUAL, first_problems
from agents.graph.placement import place_plan
from agents.learning import trainer, training
from agents.learning.output import OutputFolder
from agents.learning.students import ExecutorStudent, PlannerStudent
from agents.learning.teacher import read_teacher
from agents.models.catalog import Catalog
from agents.models.trained import TrainingSettings
from executor.network.packing import whole_pass
from store.database import Database
from store.queries import list_runs, outcomes
from store.selection import select_runs
from store.trace import get_traces
from tests.support.checkpoints import SMOL, TINY, edit_json
from tests.support.commands import ROOT, start, thinkfirst

TRAIN = ("--data", "train.jsonl")
OTHER = ("--data", "test.jsonl")
QUICK = ("--epochs", 2, "--batch-size", 4)  # six steps on the teacher's eleven examples
ONE_STEP = ("--epochs", 0.01, "--batch-size", 1)
CPU = executor.resolve_device("cpu")


def succeed(*arguments):
    result = thinkfirst(*arguments)
    assert result.status == 0, result.err
    return result


def refusal(*arguments):
    result = thinkfirst(*arguments)
    assert result.status == 2, result.err
    (line,) = [line for line in result.err.splitlines() if line.startswith("Error:")]
    return line


def write_problems(split, count):
    with Path(f"{split}.jsonl").open("w") as file:
        for problem in first_problems(split, count, USUAL):
            text = "".join(piece.text for piece in plan(problem, "hybrid"))
            print(json.dumps({"problem": problem.text, "answer": str(problem.answer), "plan": text}), file=file)


def teach(*flags, planner="file:train.jsonl", limit=8):
    write_problems("train", 14)
    write_problems("test", 2)
    succeed("eval", *TRAIN, "--limit", limit, "--executor", "mini", "--planner", planner, "--name", "teacher", *flags)


def teacher_of(name="teacher"):
    with Database.open("thinkfirst.db") as database:
        return read_teacher(database, name)


def traces(name):
    with Database.open("thinkfirst.db") as database, database.read() as connection:
        (run,) = select_runs(list_runs(connection), name)
        return get_traces(connection, [each.trace_id for each in outcomes(connection, run.id)])


def assert_same_adapter(one, other):
    torch.testing.assert_close(
        *(load_file(Path(folder, "adapter_model.safetensors")) for folder in (one, other)), atol=2e-4, rtol=0
    )


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with chdir(folder):
        teach(limit=12)
        succeed("train", "executor", "--run", "teacher", "--output", "tuned", *QUICK)
        succeed("train", "planner", "--run", "teacher", "--model", "mini-ar", "--output", "small", *QUICK)
    return folder


@pytest.fixture
def trained(made):
    """The working folder gets the run `teacher`, the executor `tuned` and the planner `small`."""
    shutil.copytree(made, ".", dirs_exist_ok=True)


def test_the_folders_are_models_that_need_no_further_flag(trained):
    (bare,) = succeed("eval", *OTHER, "--executor", "./tuned", "--json").json
    condition = bare["condition"]
    assert (condition["planner"], condition["template"], condition["gen_length"]) == ("none", "mini", 32)
    assert "adapter" in condition["executor_model"]
    flags = (*OTHER, "--executor", "mini", "--planner", "./small", "--json")
    (planned,) = succeed("eval", *flags).json
    assert planned["condition"]["budget"] == 32
    assert "adapter" in planned["condition"]["planner_model"]
    assert planned["accuracy"] == 1


@pytest.mark.parametrize("models", [("--executor", "./tuned"), ("--executor", "mini", "--planner", "./small")])
def test_eval_refuses_the_problems_that_a_model_was_trained_on(trained, models):
    flags = ("eval", *TRAIN, "--limit", 14, *models)
    assert "was trained on 11 of the 14 problems" in refusal(*flags)
    succeed(*flags, "--allow-trained-problems", "--dry-run")


def test_plans_for_trained_problems_cannot_be_written_for_a_file_either(trained):
    flags = ("plans", "generate", *TRAIN, "--executor", "mini", "--planner", "./small")
    assert "was trained on 11 of the 14 problems" in refusal(*flags)
    succeed(*flags, "--allow-trained-problems", "--dry-run")


@pytest.mark.parametrize("command", [("attention",), ("bench", "--accuracy")], ids=" ".join)
def test_the_checks_take_the_flag_that_their_refusal_names(trained, command):
    flags = (*command, *TRAIN, "--limit", 2, "--executor", "./tuned", "--gen-length", 8, "--steps", 2)
    assert "pass --allow-trained-problems" in refusal(*flags)
    assert succeed(*flags, "--allow-trained-problems", "--json").json


def test_bench_refuses_that_flag_where_it_solves_no_problems():
    assert "--allow-trained-problems goes with --accuracy" in refusal("bench", "--allow-trained-problems")


@pytest.mark.parametrize("call", ['None, executor="./tuned"', 'await tools.ask("./small", problem, max_tokens=2)'])
def test_a_users_graph_cannot_call_a_model_on_its_trained_problems(trained, call):
    Path("mine.py").write_text(f"async def solve(problem, tools):\n    return await tools.execute({call})\n")
    flags = ("eval", *TRAIN, "--limit", 2, "--executor", "mini", "--planner", "none", "--graph", "mine.py:solve")
    refused = thinkfirst(*flags, "--json")
    assert (refused.status, refused.json[0]["n"]) == (1, 0)
    assert "was trained on" in refused.err
    succeed(*flags, "--allow-trained-problems")


def test_a_plan_that_the_executor_did_not_see_is_not_learnt(trained):
    teacher = teacher_of()
    student = PlannerStudent(Catalog(), "mini-ar", teacher.run, teacher.traces)
    assert student.example(teacher.traces[0])
    assert student.example(replace(teacher.traces[0], plan="The answer is 7.")) is None


def test_a_planner_learns_on_the_very_prompt_that_it_will_be_given():
    teach("--format", "outline", "--budget", 30, planner="mini-ar")
    teacher, catalog = teacher_of(), Catalog()
    student = PlannerStudent(catalog, "mini-ar", teacher.run, teacher.traces)
    succeed("train", "planner", "--run", "teacher", "--model", "mini-ar", "--output", "small", *ONE_STEP)
    flags = ("--limit", 1, "--executor", "mini", "--planner", "./small", "--allow-trained-problems")
    succeed("eval", *TRAIN, *flags, "--name", "later")
    (later,), tokenizer = traces("later"), student.model.weights.checkpoint.tokenizer()
    example = student.example(later)
    assert tokenizer.decode(example.prompt_ids) == later.plan_generation.prompt
    assert "Outline:" in later.plan_generation.prompt
    assert later.plan_generation.settings["max_tokens"] == 30
    assert tokenizer.decode(example.answer_ids) == f"{later.plan}<|eot_id|>"
    assert tokenizer.decode(student.example(replace(later, plan_truncated=True)).answer_ids) == later.plan


@pytest.fixture(scope="module")
def own_template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    with chdir(folder):
        Path("mine.toml").write_text('layout = "{instruction} {problem}\\n{plan_lines}Solution:"')
        teach("--template", "mine.toml", "--gen-length", 40)
    return folder


@pytest.mark.parametrize("keep_plan", [False, True])
def test_an_executor_learns_on_the_runs_own_template_and_canvas(own_template, keep_plan):
    shutil.copytree(own_template, ".", dirs_exist_ok=True)
    teacher = teacher_of()
    student = ExecutorStudent(Catalog(), "mini", teacher.run, keep_plan)
    keeping = ["--keep-plan"] if keep_plan else []
    succeed("train", "executor", "--run", "teacher", "--output", "tuned", *ONE_STEP, *keeping)
    flags = ("--limit", 1, "--executor", "./tuned", "--allow-trained-problems", "--name", "later")
    succeed("eval", *TRAIN, *flags, *(["--planner", "file:train.jsonl"] if keep_plan else []))
    (later,), tokenizer = traces("later"), student.model.weights.checkpoint.tokenizer()
    taught = teacher.traces[0]
    example = student.example(taught)
    assert tokenizer.decode(example.prompt_ids) == later.generation.prompt
    assert (taught.plan in later.generation.prompt) == keep_plan
    assert later.generation.settings["gen_length"] == len(example.answer_ids) == 40
    assert tokenizer.decode(example.answer_ids).startswith(f"{taught.completion}<|eot_id|><|endoftext|>")


def test_a_plan_on_the_canvas_is_pinned_with_keep_plan_and_otherwise_left_out(trained):
    # Any answer is right here, as the test is of the examples and mini was not trained for pins.
    Path("grade.py").write_text("def right(completion, gold):\n    return True\n")
    flags = ("--planner", "file:train.jsonl", "--limit", 8, "--grader", "grade.py:right")
    canvas = ("--placement", "canvas", "--gen-length", 64, "--steps", 8, "--no-chat-template")
    succeed("eval", *TRAIN, "--executor", "mini", *flags, *canvas, "--name", "pinned")
    teacher = teacher_of("pinned")
    taught = teacher.traces[0]
    keeping, dropping = (ExecutorStudent(Catalog(), "mini", teacher.run, keep) for keep in (True, False))
    kept, dropped = keeping.example(taught), dropping.example(taught)
    pins = place_plan(taught.plan, "canvas").lay_out(keeping.model, 64)
    assert {at: kept.answer_ids[at] for at in kept.pinned} == {at: pin.id for at, pin in enumerate(pins) if pin}
    assert kept.prompt_ids == dropped.prompt_ids
    assert len(kept.prompt_ids) == taught.generation.input_tokens
    assert not dropped.pinned
    assert "Pitfall" in keeping.model.decode(kept.answer_ids)
    assert "Pitfall" not in keeping.model.decode(dropped.answer_ids)

    succeed("train", "executor", "--run", "pinned", "--keep-plan", "--output", "follows", *ONE_STEP)
    (later,) = succeed("eval", *OTHER, "--executor", "./follows", "--planner", "file:test.jsonl", "--json").json
    assert later["condition"]["placement"] == "canvas"
    assert later["condition"]["no_chat_template"]


def test_wrong_answers_and_leaked_plans_are_left_out(trained):
    taught = traces("teacher")
    rows = [{"problem": each.problem.text, "answer": each.problem.gold, "plan": each.plan} for each in taught]
    rows[0]["plan"] += f" {rows[0]['answer']}"
    rows[1]["answer"] = "1000"
    Path("own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    succeed("eval", "--data", "own.jsonl", "--executor", "mini", "--planner", "file:own.jsonl", "--name", "mixed")
    teacher = teacher_of("mixed")
    assert {each.problem.key for each in teacher.traces} == {each.problem.key for each in taught[2:]}
    assert teacher.leaked == 1


def test_the_merged_adapters_are_those_that_peft_applies(trained):
    import peft

    teacher, ids = teacher_of(), list(range(5, 25))
    network, _ = ExecutorStudent(Catalog(), "mini", teacher.run, False).load(CPU, False)
    batch = whole_pass([ids], [0], 1, torch.device("cpu"))
    before = network(batch.ids, [20], batch.reads)
    wanted = peft.PeftModel.from_pretrained(network, "tuned")(batch.ids, [20], batch.reads)
    torch.testing.assert_close(executor.load("tuned", "cpu").network.logits(batch), wanted, atol=1e-3, rtol=0)
    assert not torch.allclose(before, wanted, atol=0.01)

    merged, base = (Catalog().model(name).weights.checkpoint.load_network(CPU) for name in ("./small", "mini-ar"))
    before = base(torch.tensor([ids])).logits
    wanted = peft.PeftModel.from_pretrained(base, "small")(torch.tensor([ids])).logits
    torch.testing.assert_close(merged(torch.tensor([ids])).logits, wanted, atol=1e-3, rtol=0)
    assert not torch.allclose(before, wanted, atol=0.01)


def test_a_planners_loss_is_that_of_transformers_whatever_shares_its_batch(trained):
    teacher = teacher_of()
    student = PlannerStudent(Catalog(), "mini-ar", teacher.run, teacher.traces)
    network, _ = student.load(CPU, False)
    text = "Trace Ben to Mia."
    examples = [student.example(replace(each, plan=text, plan_shown=text)) for each in teacher.traces[:3]]
    ours = trainer.Learner(student, network)(**trainer.collate([student.row(each, None) for each in examples]))
    wanted = [
        network(
            torch.tensor([[*each.prompt_ids, *each.answer_ids]]),
            labels=torch.tensor([[-100] * len(each.prompt_ids) + each.answer_ids]),
        ).loss
        for each in examples
    ]
    assert ours["loss"].item() == pytest.approx(sum(wanted).item() / 3, rel=1e-4)


def test_a_training_that_is_stopped_goes_on_to_the_same_adapter(trained, monkeypatch):
    command, mark_whole = (
        ("train", "executor", "--run", "teacher", "--output", "again", *QUICK),
        OutputFolder.mark_whole,
    )

    def stop_inside_a_checkpoint(folder, step, key):
        if step == 4:
            raise KeyboardInterrupt
        mark_whole(folder, step, key)

    with monkeypatch.context() as patch:
        patch.setattr(OutputFolder, "mark_whole", stop_inside_a_checkpoint)
        assert thinkfirst(*command).status == 130
    assert not Path("again").exists()
    assert not list(Path("again.partial").rglob("*config.json"))
    assert "unfinished training with other settings" in refusal(*command, "--rank", 4)
    with monkeypatch.context() as patch:
        patch.setattr(OutputFolder, "writing", Mock(side_effect=KeyboardInterrupt))
        assert "Going on from step 3" in thinkfirst(*command, "--micro-batch", 2).err
    resumed = succeed(*command, "--json")
    assert "Going on from step 6" in resumed.err
    assert_same_adapter("again", "tuned")
    assert [step for step, _ in resumed.json["validation_losses"]] == list(range(7))
    assert not Path("again.partial").exists()


@pytest.mark.slow
def test_a_killed_training_leaves_no_model_and_frees_its_folder(trained):
    command = ("train", "planner", "--run", "teacher", "--model", "mini-ar", "--output", "again", *QUICK)
    with start(*command) as process:
        while not list(Path().glob("again.partial/checkpoints/*/whole")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        try:
            assert "Another command is training" in refusal(*command)
        finally:
            process.kill()
    assert not Path("again").exists()
    assert "Going on from step" in succeed(*command).err
    assert_same_adapter("again", "small")


@pytest.mark.slow
def test_two_processes_train_the_adapter_that_one_does(trained):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, ROOT / "cli.py"]
    command = [*launch, "train", "executor", "--run", "teacher", "--output", "shared", *QUICK, "--device", "cpu"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "HF_HOME": "hub"}
    ran = subprocess.run([*map(str, command), "--json"], capture_output=True, text=True, env=environment, timeout=300)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["processes"] == 2
    assert_same_adapter("shared", "tuned")


def test_other_families_learn_from_the_runs_texts():
    teach("--gen-length", 96, limit=12)
    for family, dtype in [("dream", "bfloat16"), ("qwen3-mdlm", "float32")]:
        flags = ("--model", TINY / family, "--dtype", dtype, "--learning-rate", 0.01, *ONE_STEP, "--json")
        losses = succeed("train", "executor", "--run", "teacher", "--output", family, *flags).json["validation_losses"]
        assert losses[-1][1] < losses[0][1]
        succeed("eval", *OTHER, "--limit", 1, "--executor", f"./{family}", "--steps", 12)


def test_a_planner_of_another_make_learns_under_gradient_checkpointing(trained, monkeypatch):
    from transformers import GPT2Config, GPT2LMHeadModel

    bundled = Path(Catalog().preset("mini-ar").target.model)
    shutil.copytree(bundled, "gpt2", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=737, n_embd=16, n_layer=1, n_head=2, bos_token_id=733, eos_token_id=734)
    GPT2LMHeadModel(config).save_pretrained("gpt2")
    load = PlannerStudent.load
    monkeypatch.setattr(
        PlannerStudent, "load", lambda student, placement, checkpointing: load(student, placement, True)
    )
    flags = ("--model", "hf:./gpt2", *ONE_STEP, "--learning-rate", 0.02, "--json")
    losses = succeed("train", "planner", "--run", "teacher", "--output", "other", *flags).json["validation_losses"]
    assert losses[-1][1] < losses[0][1]
    succeed("eval", *OTHER, "--limit", 1, "--executor", "mini", "--planner", "./other", "--budget", 4)


@pytest.mark.slow
def test_a_real_chat_model_learns_to_plan(trained):
    Path("thinkfirst.toml").write_text(f'[models.brief]\nmodel = "hf:{SMOL}"\ntemplate = "mini"')  # a short prompt
    flags = ("--model", "brief", *ONE_STEP, "--learning-rate", 1e-3, "--json")
    losses = succeed("train", "planner", "--run", "teacher", "--output", "smol", *flags).json["validation_losses"]
    assert losses[-1][1] < losses[0][1]
    config = json.loads(Path("smol/adapter_config.json").read_text())
    assert f"{config['base_model_name_or_path']}@{config['revision']}" == SMOL
    succeed("eval", *OTHER, "--limit", 1, "--executor", "mini", "--planner", "./smol", "--budget", 4)


def test_llada_8b_is_estimated_to_fit_in_24_gb():
    card = executor.Placement("cuda:0", "cuda", "bfloat16", "a card")
    working = training.working_bytes((32, 4096, 12288, 126464), card, TrainingSettings().rank, 1024, 256)
    assert 1e9 < working < 24e9 - 16.03e9


def test_a_training_that_would_not_fit_is_refused_before_it_starts(trained, monkeypatch):
    monkeypatch.setattr(executor.Placement, "free_bytes", 10**7)
    assert "lower --micro-batch" in refusal("train", "executor", "--run", "teacher", "--output", "new")
    assert not list(Path().glob("new*"))


def test_a_training_that_diverges_writes_no_adapter(trained):
    result = thinkfirst("train", "executor", "--run", "teacher", "--output", "new", *QUICK, "--learning-rate", 1e30)
    assert result.status == 1
    assert "stopped being finite" in result.err
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("executor", "--output", "small"), "exists already"),
        (("executor", "--output", "thinkfirst.db"), "exists already"),
        (("executor", "--output", "thinkfirst.db/new"), "Cannot write"),
        (("executor", "--model", "./tuned"), "itself an adapter"),
        (("executor", "--model", TINY / "sdar"), "sdar family"),
        (("executor", "--model", "mini-ar"), "cannot be trained as an executor"),
        (("executor", "--model", TINY / "llada"), "too long"),
        (("planner", "--model", "sonnet"), "cannot be trained as a planner"),
        (("executor", "--epochs", 0), "epochs of the training must be a number above 0"),
        (("executor", "--dtype", "float16"), "float16"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(trained, arguments, cause):
    role, *flags = arguments
    before = sorted(Path().rglob("*"))
    assert cause in refusal("train", role, "--run", "teacher", "--output", "new", *flags)
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("teacher", "role", "cause"),
    [
        (("--benchmark", "mini-math", "--limit", 1), "executor", "test split of mini-math"),
        ((*TRAIN, "--split", "test", "--limit", 1), "executor", "test split of train"),
        ((*TRAIN, "--limit", 3), "executor", "has 3 right answers"),
        ((*TRAIN, "--limit", 9), "planner", "has no plans"),
    ],
)
def test_a_run_that_cannot_teach_is_refused(teacher, role, cause):
    write_problems("train", 14)
    succeed("eval", "--executor", "mini", "--planner", "none", "--name", "run", *teacher)
    model = "mini-ar" if role == "planner" else "mini"
    assert cause in refusal("train", role, "--run", "run", "--model", model, "--output", "new")


def test_without_the_extra_the_install_command_is_given(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    assert 'pip install ".[train]"' in refusal("train", "executor", "--run", "teacher", "--output", "new")


@pytest.mark.parametrize("brought", [{"planner": "plan.py:write"}, {"base_url": "http://127.0.0.1:9"}, {"budget": -1}])
def test_a_folder_brings_no_code_and_no_server(trained, brought):
    edit_json(Path("tuned/thinkfirst.json"), preset=brought)
    assert "thinkfirst.json" in refusal("eval", *OTHER, "--executor", "./tuned", "--dry-run")


def test_an_adapter_of_a_bundled_model_works_in_another_installation(trained):
    edit_json(Path("tuned/adapter_config.json"), base_model_name_or_path="/elsewhere/agents/models/bundled/mini")
    assert executor.inspect("tuned").source.identity == executor.inspect("mini").identity


def test_a_preset_of_a_folder_has_its_defaults_and_its_refusal(trained):
    Path("thinkfirst.toml").write_text('[models.mine]\nmodel = "./tuned"\ndecoding = { steps = 32 }')
    defaults = Catalog().defaults("mine")
    assert (defaults.template, defaults.decoding["gen_length"], defaults.decoding["steps"]) == ("mini", 32, 32)
    assert "mine was trained on" in refusal("eval", *TRAIN, "--limit", 12, "--executor", "mine")
