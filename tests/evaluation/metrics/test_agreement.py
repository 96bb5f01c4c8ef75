from dataclasses import replace
from itertools import permutations

from substitch.core.timeline import Segment, Vocabulary
from substitch.evaluation.metrics.agreement import compute_agreement
from tests.evaluation.metrics.test_stages import PREDICTIONS


def test_kappa_does_not_depend_on_the_raters_names():
    prediction = PREDICTIONS[0]
    duration_s = prediction.duration_s
    timelines = [
        (Segment(0, boundary_s, "driving"), Segment(boundary_s, duration_s, "targeting"))
        for boundary_s in (0.1 * duration_s, 0.3 * duration_s, 0.8 * duration_s)
    ]
    kappas = set()
    for names in permutations("abc"):
        renamed = replace(prediction, raters=dict(zip(names, timelines, strict=True)))
        kappas.add(compute_agreement([renamed], Vocabulary(), 0)["phases"].raters.value)
    assert len(kappas) == 1
