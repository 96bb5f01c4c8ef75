"""The subcommands. Workflows are imported lazily, so that `--help` is fast."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo
lazy from rich.filesize import decimal

from substitch.cli import options
from substitch.jobs.job import Slurm
lazy from substitch.evaluation.findings import format_findings
lazy from substitch.formats.names import format_count
lazy from substitch.storage import cache
lazy from substitch.storage.output import get_output_path
lazy from substitch.web.server import serve
lazy from substitch.workflows.assess import PartialFailureError, assess
lazy from substitch.workflows.check import check, format_study_summary
lazy from substitch.workflows.demo import demo
lazy from substitch.workflows.evaluate import evaluate
lazy from substitch.workflows.import_jigsaws import import_jigsaws
lazy from substitch.workflows.init import init
lazy from substitch.workflows.labels import format_label_rows, labels
lazy from substitch.workflows.train import train
lazy from substitch.workflows.weights import fetch_weights
lazy from substitch.workflows.withdraw import withdraw

commands = Typer()
_import_commands = Typer(help="Create a study from a public data set.", no_args_is_help=True)
commands.add_typer(_import_commands, name="import")


@commands.command("demo")
def run_demo(
    directory: Annotated[
        Path, Argument(metavar="[DIR]", help="A new or empty directory, or an earlier demo's.")
    ] = Path("substitch-demo"),
    weights: options.Weights = None,
) -> None:
    """Try it on simulated video, with no data of your own."""
    report_path = demo(directory, weights=weights)
    echo("Done. Open this report in a browser:", err=True)
    echo(report_path)


@commands.command("init")
def run_init(
    directory: Annotated[
        Path, Argument(metavar="DIR", help="The directory of videos, exports and roster.")
    ],
    roster: Annotated[
        Path | None, Option(metavar="FILE", help="The table of surgeons, if it is ambiguous.")
    ] = None,
    encoding: options.Encoding = None,
) -> None:
    """Propose recordings.csv and study.toml for a directory. Nothing is overwritten."""
    result = init(directory, roster=roster, encoding=encoding)
    videos = format_count(result.video_count, "video")
    label_files = format_count(len(result.label_files), "label file")
    roster_text = f"the roster {result.roster.name}" if result.roster else "no unique roster"
    print(f"Found {videos}, {label_files} and {roster_text}.")
    for path in result.written:
        print(f"Wrote {path}")
    for path in result.existing:
        print(f"Kept {path}, which already exists.")
    if result.notes:
        print("\nLeft for you:", *(f"- {note}" for note in result.notes), sep="\n")
    print(f'\nReview the files, then run: substitch check "{directory}"')


@commands.command("check")
def run_check(study: options.StudyDirectory) -> None:
    """Report every problem in a study, then summarize it."""
    echo(format_study_summary(check(study)))


@commands.command("train")
def run_train(
    study: options.StudyDirectory,
    out: Annotated[Path, Option(metavar="MODEL", help="The directory for the model.")],
    preset: options.Preset = "default",
    seed: options.Seed = 0,
    changes: options.Changes = None,
    weights: options.Weights = None,
    use_slurm: options.UseSlurm = False,
    partition: options.Partition = Slurm.partition,
    gpus: options.Gpus = Slurm.gpus,
    minutes: options.Minutes = Slurm.minutes,
    cpus: options.Cpus = Slurm.cpus,
    memory_gb: options.MemoryGb = Slurm.memory_gb,
) -> None:
    """Train a model on a study's labelled videos."""
    card = train(
        study,
        out,
        preset=preset,
        seed=seed,
        changes=options.parse_changes(changes),
        weights=weights,
        slurm=Slurm(partition, gpus, minutes, cpus, memory_gb) if use_slurm else None,
    ).card
    noun = "simulated recordings" if card.simulated else "recordings"
    print(f"Trained on {card.n_recordings} {noun} of {card.n_surgeons} surgeons: {out}")
    if card.figures is None:
        print("To measure its accuracy, run `substitch evaluate`, then this command again.")


@commands.command("assess")
def run_assess(
    videos: Annotated[list[Path], Argument(metavar="VIDEO...", help="The videos.")],
    out: options.OutputDirectory,
    model: Annotated[
        Path | None,
        Option(
            help="The directory that `train` wrote. Without it: tracks and motion metrics only."
        ),
    ] = None,
    no_video: Annotated[bool, Option("--no-video", help="Omit video from the reports.")] = False,
    task: Annotated[str | None, Option(help="The task that the videos show.")] = None,
    stride: Annotated[
        int | None,
        Option(min=1, help="For the paper's presets: score every Nth clip, and more if uncertain."),
    ] = None,
) -> None:
    """Assess videos, and write a report for each."""
    failure = None
    try:
        results = assess(videos, model, out, video=not no_video, task=task, stride=stride)
    except PartialFailureError as error:
        results, failure = dict(error.results), error
    for directory, assessment in results.items():
        for warning in assessment.warnings:
            echo(f"Warning: {assessment.video}: {warning}", err=True)
        print(get_output_path(directory, "report.html"))
    if failure:
        raise failure


@commands.command("evaluate")
def run_evaluate(
    study: options.StudyDirectory,
    out: options.OutputDirectory,
    folds: Annotated[
        str,
        Option(
            metavar="N|surgeon|FILE",
            help="The number of folds, one fold for each surgeon, or an earlier folds.json.",
        ),
    ] = "3",
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Score this model, and train none.")
    ] = None,
    preset: options.Preset = "default",
    seed: options.Seed = 0,
    changes: options.Changes = None,
    weights: options.Weights = None,
    use_slurm: options.UseSlurm = False,
    partition: options.Partition = Slurm.partition,
    gpus: options.Gpus = Slurm.gpus,
    minutes: options.Minutes = Slurm.minutes,
    cpus: options.Cpus = Slurm.cpus,
    memory_gb: options.MemoryGb = Slurm.memory_gb,
) -> None:
    """Evaluate the model on held-out surgeons, and compare it with simple baselines."""
    evaluation = evaluate(
        study,
        out,
        folds=folds,
        preset=preset,
        seed=seed,
        changes=options.parse_changes(changes),
        weights=weights,
        model=model,
        slurm=Slurm(partition, gpus, minutes, cpus, memory_gb) if use_slurm else None,
    )
    print(format_findings(evaluation))
    print(f"\nReport: {get_output_path(out, 'report.html')}")


@commands.command("serve")
def run_serve(
    study: options.StudyDirectory,
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="A model to use until the page trains one."),
    ] = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="8750 if free. With 0, any free port."),
    ] = None,
    preset: options.Preset = "default",
    seed: options.Seed = 0,
    changes: options.Changes = None,
    weights: options.Weights = None,
) -> None:
    """Open a study as a web page on this computer: assess, label, train and follow residents.

    --preset, --seed, --set and --weights apply to training and evaluation started from the page.
    """

    def print_address(address: str) -> None:
        print(address, flush=True)
        echo("Open this address in a browser. Keep it private. Ctrl-C stops.", err=True)

    serve(
        study,
        model,
        port=port,
        preset=preset,
        seed=seed,
        changes=options.parse_changes(changes),
        weights=weights,
        announce=print_address,
    )


@commands.command("labels")
def run_labels(
    file: Annotated[Path, Argument(metavar="FILE", help="The export.")],
    video: Annotated[
        Path | None, Option("--video", metavar="VIDEO", help="The video file that was labelled.")
    ] = None,
    fps: Annotated[
        float | None, Option(metavar="RATE", help="The labels' frame rate, if the export lacks it.")
    ] = None,
    tier: Annotated[
        str | None, Option(metavar="NAME", help="The tier or question that holds the phases.")
    ] = None,
    encoding: options.Encoding = None,
) -> None:
    """Print an Encord, Label Studio, CVAT, ELAN, BORIS or JIGSAWS export as labels.csv."""
    rows = labels(file, video=video, fps=fps, tier=tier, encoding=encoding)
    # Write bytes, so that redirected output is UTF-8 regardless of the console's encoding.
    echo(format_label_rows(rows).encode(), nl=False)


@_import_commands.command("jigsaws")
def run_import_jigsaws(
    source: Annotated[Path, Argument(metavar="DIR", help="The directory of one task, or of all.")],
    out: Annotated[Path, Option(metavar="STUDY", help="The directory for the study.")],
    task: Annotated[str | None, Option(help="suturing, needle_passing or knot_tying.")] = None,
    errors: Annotated[
        Path | None, Option(metavar="DIR", help="Error labels, if not in DIR/error_labels.")
    ] = None,
    phases: Annotated[bool, Option("--phases", help="Map gestures to the four phases.")] = False,
) -> None:
    """Create a study from JIGSAWS, in its original layout. The videos are not copied."""
    print(import_jigsaws(source, out, task=task, errors=errors, phases=phases))


@commands.command("withdraw")
def run_withdraw(
    study: options.StudyDirectory,
    surgeon: Annotated[str, Argument(metavar="SURGEON", help="Their name or code.")],
    videos: Annotated[
        list[Path] | None,
        Option(
            "--video",
            metavar="VIDEO",
            help="A video of theirs that was only assessed, or its results. May be repeated.",
        ),
    ] = None,
) -> None:
    """Exclude a participant, delete the data derived from their videos, and print a receipt."""
    receipt = withdraw(study, surgeon, videos=videos or ())
    print(f"{receipt.surgeon} is withdrawn from training, evaluation and the web page.")
    sections = {
        f"Deleted {format_count(receipt.deleted_count, 'item')}": receipt.deleted,
        "Trained on their videos; retrain each, and replace any copies": receipt.models,
        "Not deleted, and still holding their data": receipt.kept,
        "Results of theirs were here, and have been moved or deleted": receipt.moved_outputs,
        "Not withdrawn, but possibly the same person": receipt.similar_names,
        "Missing, so data derived from them may remain; run `substitch cache --clear`, and "
        "retrain every model": receipt.unidentified_videos,
    }
    for title, items in sections.items():
        if items:
            print(f"\n{title}:", *(f"  {item}" for item in items), sep="\n")
    print("\nThis covers the study and this user's own runs. Copies made elsewhere are not known.")


@commands.command("weights")
def run_weights(
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    preset: options.Preset = "default",
    changes: options.Changes = None,
) -> None:
    """Download a preset's pretrained weights, for use on a machine with no internet."""
    print(fetch_weights(out, preset=preset, changes=options.parse_changes(changes)))
    echo("On the other machine, pass this file to train or evaluate as --weights.", err=True)


@commands.command("cache")
def run_cache(clear: Annotated[bool, Option("--clear", help="Delete it all.")] = False) -> None:
    """Show the size of the cache, or clear it. Clearing it loses no study, model or report."""
    if clear:
        cache.clear_cache()
    sizes = [cache.get_size_bytes(area) for area in ("videos", "fits")]
    total_size, video_size, fit_size = map(decimal, (sum(sizes), *sizes))
    print(cache.get_cache_root())
    print(f"{total_size}: {video_size} from videos, {fit_size} of training")
