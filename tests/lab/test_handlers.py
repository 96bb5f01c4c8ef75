import substitch
from substitch.lab import handlers
from substitch.lab.lab import Lab
from substitch.storage import cache
from substitch.storage.atomic import write_file
from tests.lab_examples import serve_study

OPTIONS = handlers.TrainingOptions(seed=3, changes={"inner_folds": 2})


def test_evaluate_gets_the_servers_options_and_its_report_is_served(study, monkeypatch):
    calls = []

    def evaluate(study, out, **options):  # the real one is slow, and has its own tests
        calls.append((study, options))
        write_file(out / "report.html", "<h1>Findings</h1>")

    monkeypatch.setattr(handlers, "evaluate", evaluate)
    with serve_study(study) as lab:
        assert lab.client.get("/study/evaluation").status_code == 404
        Lab(study, None, OPTIONS).resolve_job("evaluate", None)()
        assert calls == [(study, vars(OPTIONS))]
        assert "Read the evaluation report" in lab.client.get("/study").text
        assert lab.client.get("/study/evaluation").text == "<h1>Findings</h1>"


def test_a_job_that_outlasts_a_withdrawal_leaves_nothing(study, empty_cache, monkeypatch):
    lab, build_preview = Lab(study, None, OPTIONS), handlers.build_preview
    attempt = next(iter(lab.watcher.get_snapshot().attempts.values()))

    def withdraw_then_build(*arguments):
        substitch.withdraw(study, attempt.surgeon)
        build_preview(*arguments)
        assert list(cache.get_area_directory("videos").iterdir())

    monkeypatch.setattr(handlers, "build_preview", withdraw_then_build)
    lab.resolve_job("detail", attempt.id)()
    assert not list(cache.get_area_directory("videos").iterdir())
