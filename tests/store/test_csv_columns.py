"""A script may read an exported CSV by position."""

from store.settings import SETTINGS
from store.spreadsheet import COLUMNS

RELEASED = """
format_version run_id run benchmark planner_model executor_model planner executor format budget corruption gen_length
steps seed grader grader_version d1_score error_class label_source id problem_id status correct score answer gold
reason leak plan_tokens plan_truncated output_tokens forward_passes latency_s cost_usd error problem plan plan_shown
completion graph accept signal samples planner_temperature plan_seed corruption_writer template instruction quantize
block_length temperature cfg_scale order schedule top_k top_p ban_eos defer_end_tokens cache threshold commit window
focus sampler steps_per_block editing_threshold max_post_steps num_to_transfer early_stop max_tokens stop_reason
"""


def test_released_columns_keep_their_places_and_new_settings_follow():
    released = RELEASED.split()
    assert list(COLUMNS[: len(released)]) == released
    assert sorted(COLUMNS) == sorted({*released, *SETTINGS})
