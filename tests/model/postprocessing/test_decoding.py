import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from substitch.analysis.stitches import count_stitches, number_stitches
from substitch.core.settings import Settings
from substitch.core.timeline import Segment, Vocabulary
from substitch.model.postprocessing.decoding import fit_decoder
from tests.model.postprocessing.examples import build_scores, build_timeline

VOCABULARY = Vocabulary()
NAMES = {name[0]: name for name in VOCABULARY.classes}


def format_stitch_numbers(letters, vocabulary=VOCABULARY):
    timeline = tuple(Segment(i, i + 1, NAMES[letter]) for i, letter in enumerate(letters))
    return "".join(str(s.stitch or "-") for s in number_stitches(timeline, vocabulary))


@pytest.mark.parametrize(
    ("letters", "stitches"),
    [
        ("bptdwptdwb", "-11112222-"),
        ("ptdtdwtdw", "111111222"),  # repeated driving is one stitch
        ("dwbwptd", "11-1222"),
        ("ptdwpt", "1111--"),
        ("ptb", "---"),
    ],
)
def test_sub_stitches_are_grouped_around_the_stitch_phase(letters, stitches):
    assert format_stitch_numbers(letters) == stitches


def test_a_stitch_phase_that_comes_last_ends_its_stitch():
    assert (
        format_stitch_numbers("pdpdd", Vocabulary(("positioning", "driving"), "driving")) == "11223"
    )


def test_flicker_is_removed_and_boundaries_are_kept():
    truth = build_timeline(stitch_count=3)
    scores = build_scores(truth)
    scores.phase[[13, 40, 41]] = [0.02, 0.02, 0.02, 0.02, 0.92]
    decoded = fit_decoder([truth] * 3, VOCABULARY, Settings()).decode_timeline(scores, VOCABULARY)
    assert [s.phase for s in decoded] == [s.phase for s in truth]
    assert [s.end_s for s in decoded] == pytest.approx([s.end_s for s in truth], abs=0.21)
    assert count_stitches(decoded) == 3


@given(st.integers(0, 1000), st.floats(0.01, 8))
def test_any_scores_decode_to_a_timeline_that_tiles_the_video(seed, duration_s):
    scores = build_scores((Segment(0, duration_s, "driving"),))
    scores.phase[:] = np.random.default_rng(seed).dirichlet([0.1] * 5, len(scores.phase))
    decoded = fit_decoder([build_timeline()], VOCABULARY, Settings()).decode_timeline(
        scores, VOCABULARY
    )
    assert [s.start_s for s in decoded] + [duration_s] == [0] + [s.end_s for s in decoded]
    assert all(s.duration_s > 0 for s in decoded)


@pytest.mark.parametrize(("rebalance", "phase"), [(0, "driving"), (0.5, "targeting")])
def test_rebalancing_favours_a_rare_phase_but_not_an_unlabelled_one(rebalance, phase):
    labels = (Segment(0, 3000, "driving"), Segment(3000, 3300, "targeting"))
    scores = build_scores((Segment(0, 10, "driving"),))
    probabilities = {"driving": 0.5, "targeting": 0.35}
    scores.phase[:] = [probabilities.get(name, 0.05) for name in VOCABULARY.classes]
    decoder = fit_decoder([labels], VOCABULARY, Settings(rebalance=rebalance))
    assert [segment.phase for segment in decoder.decode_timeline(scores, VOCABULARY)] == [phase]
