"""Why an answer is wrong: rules, a judge model, and grading stored completions again. See docs/results.md."""
