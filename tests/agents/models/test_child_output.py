"""Standard output holds only a command's own result."""

import json
from pathlib import Path

from tests.support.commands import start
from tests.support.lab import write_problems


def test_what_a_graphs_subprocess_prints_goes_to_stderr(lab):
    write_problems(1)
    Path("mine.py").write_text(
        "import subprocess\n"
        "async def mine(problem, tools):\n"
        "    subprocess.run('echo from a child', shell=True)\n"
        "    return await tools.execute()\n"
    )
    process = start("eval", "--data", "sums.jsonl", "--executor", "solver", "--graph", "mine.py:mine", "--json")
    out, err = process.communicate(timeout=60)
    (run,) = json.loads(out)
    assert run["n"] == 1
    assert "from a child" in err
