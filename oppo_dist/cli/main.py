"""The commands of `oppo-dist`, with their flags and help texts.

Each command imports its work only when it runs, so that `--help` and the refusal of a mistyped flag are quick.
"""

import inspect
import io
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

from oppo_dist.cli.exit_status import exit_statuses

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def command(name: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a command whose errors become exit statuses. Its docstring's first paragraph is its summary.

    The list of commands wraps a summary that it is given, but would cut one that it took from the docstring itself.
    """

    def register(function: Callable[..., None]) -> Callable[..., None]:
        summary = (inspect.getdoc(function) or "").partition("\n\n")[0]
        return app.command(name, short_help=summary)(exit_statuses()(function))

    return register


def option(metavar: str, help_: str, *names: str, **checks: Any) -> Any:
    """Declare an option whose help text gives its default in words, so that typer does not print it too."""
    return typer.Option(*names, metavar=metavar, help=help_, show_default=False, **checks)


DOCTOR_FLAG = typer.Option(
    "--doctor/--no-doctor",
    envvar="OPPO_DIST_DOCTOR",
    help="First make those of the doctor's checks that matter here. oppo-dist-job turns it on.",
    show_default=False,
    show_envvar=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"oppo-dist {metadata.version('oppo-dist')}")
        raise typer.Exit


@app.callback(epilog="Exit status: 0 done, 1 failed, 2 refused input, 130 interrupted.")
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Exploration research in reinforcement learning, on Atari, MiniGrid, Crafter, MuJoCo and your own tasks.

    \b
    A first run, which takes seconds:
      oppo-dist train --env deep_sea --bonus count --frames 100k
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label such as β must not end a study in an ASCII locale.
        sys.stdout.reconfigure(errors="backslashreplace")


@command()
def train(
    file: Annotated[Path | None, typer.Argument(metavar="FILE.yaml", help="Settings; flags override them.")] = None,
    preset: Annotated[str | None, option("NAME", "Start from a paper's settings, such as oppo-atari.")] = None,
    algo: Annotated[str | None, option("NAME", "A learner, such as ppo, or FILE.py:Class. Default: oppo.")] = None,
    env: Annotated[
        str | None, option("NAME", "An Atari game, bandit_tile, deep_sea, a Gymnasium id or FILE.py:Name.")
    ] = None,
    bonus: Annotated[str | None, option("NAME", "none, a name such as rnd or noveld, or FILE.py:Class.")] = None,
    frames: Annotated[str | None, option("N", "The budget in emulator frames, such as 10M.")] = None,
    seed: Annotated[str | None, option("N", "The seed of every random number. Default: 0.")] = None,
    set_: Annotated[list[str] | None, option("KEY=VALUE", "Any setting; repeatable.", "--set")] = None,
    out: Annotated[str | None, option("DIR_OR_URI", "A folder, s3://… or gs://…. Default: one under runs/.")] = None,
    runtime: Annotated[str | None, option("ray|inline", "inline is one process. Default: ray.")] = None,
    actors: Annotated[str | None, option("N", "Env actors. Default: as many as the cores can use.")] = None,
    learners: Annotated[str | None, option("N", "Data-parallel learners, one to a GPU. Default: 1.")] = None,
    device: Annotated[str | None, option("auto|cpu|cuda", "Where the learner runs. Default: auto.")] = None,
    address: Annotated[str | None, option("RAY", "A Ray cluster to join. Default: a private Ray.")] = None,
    redis: Annotated[str | None, option("URL", "Carry segments through this Redis.")] = None,
    from_: Annotated[
        str | None,
        option("RUN[@BUDGET]", "Start from a run's last weights, or those kept at a budget.", "--from"),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the settings and the needs, and stop.")] = False,
    doctor: Annotated[bool, DOCTOR_FLAG] = False,
) -> None:
    """Train an agent.

    The same command again resumes the run, and a larger --frames extends it. `oppo-dist list` has the names that
    --preset, --algo, --env, --bonus and --set take.
    """
    from oppo_dist.cli.settings import read_config

    flags = {
        "preset": preset,
        "algo": algo,
        "env": env,
        "bonus.name": bonus,
        "frames": frames,
        "seed": seed,
        "runtime": runtime,
        "actors": actors,
        "learners": learners,
        "device": device,
        "address": address,
        "redis": redis,
        "start_from": from_,
    }
    config = read_config(file, flags, set_ or [])

    # The import loads torch, which is slow, so it comes after the settings have been checked.
    from oppo_dist.cli.train import print_dry_run, train_with_progress

    if dry_run:
        print_dry_run(config, out)
    else:
        train_with_progress(config, out, doctor)


@command("eval")
def evaluate(
    run: Annotated[str, typer.Argument(metavar="RUN_OR_STUDY", help="Its folder or URI.")],
    env: Annotated[str | None, option("NAME", "Play another environment. Default: the run's own.")] = None,
    set_: Annotated[
        list[str] | None, option("TASK_KEY=VALUE", "Change the task, as with levels=unseen; repeatable.", "--set")
    ] = None,
    episodes: Annotated[int | None, option("N", "How many to play. Default: 32.", min=1, max=100_000)] = None,
    at: Annotated[str | None, option("BUDGET", "Weights that keep_at kept, such as 10M. Default: the last.")] = None,
    seed: Annotated[int | None, option("N", "No training run shares it, whatever it is. Default: 0.", min=0)] = None,
    greedy: Annotated[bool, typer.Option("--greedy", help="Always take the best action.")] = False,
    video: Annotated[Path | None, option("FILE", "Film the first episode, or the path, as .gif or .mp4.")] = None,
    trust: Annotated[
        bool,
        typer.Option("--trust", help="Run the code that the run holds or names: its learner, environment and so on."),
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every episode.")] = False,
) -> None:
    """Score or film the agent of a run, or score those of a study.

    It plays whole episodes with raw rewards, and needs no Ray. The scores on another task than the run's own are
    stored with the run, for its report. For a search, it replays the best path from a true reset.
    """
    from oppo_dist.cli.eval import print_evaluation, read_request

    request = read_request(env, set_ or [], at, episodes=episodes, seed=seed, greedy=greedy, trust=trust)
    print_evaluation(run, request, video, as_json)


@command()
def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="Its folder or URI.")],
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="Where to write the policy.")],
    at: Annotated[str | None, option("BUDGET", "Weights that keep_at kept, such as 10M. Default: the last.")] = None,
    trust: Annotated[
        bool,
        typer.Option("--trust", help="Run the code that the run holds or names: its learner, environment and so on."),
    ] = False,
) -> None:
    """Write a run's policy as one ONNX file.

    The file runs without oppo-dist or torch.
    """
    from oppo_dist.cli.export import print_export

    print_export(run, file, at, trust)


@command()
def study(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE.yaml|PRESET|DIR", help="A study's folder continues it. With nothing, the presets are listed."
        ),
    ] = None,
    out: Annotated[str | None, option("DIR_OR_URI", "The study's folder. It holds a folder for each run.")] = None,
    envs: Annotated[str | None, option("NAME,...", "Environments or named sets, in place of the file's.")] = None,
    seeds: Annotated[str | None, option("N", "A count, or seeds with commas between, in place of the file's.")] = None,
    frames: Annotated[str | None, option("N", "Every run's budget, such as 10M, in place of the file's.")] = None,
    set_: Annotated[list[str] | None, option("KEY=VALUE", "A setting for every method; repeatable.", "--set")] = None,
    address: Annotated[str | None, option("RAY", "A Ray cluster to join. Default: a private one.")] = None,
    parallel: Annotated[int | None, option("N", "At most so many runs at once.", min=1)] = None,
    runs_per_gpu: Annotated[
        int | None, option("N", "How many runs share a GPU. Default: as its memory and cores allow.", min=1, max=100)
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the runs and their needs, and stop.")] = False,
    doctor: Annotated[bool, DOCTOR_FLAG] = False,
) -> None:
    """Train several methods on several tasks, with several seeds.

    The same command again skips finished runs and resumes the rest.
    """
    from oppo_dist.cli.settings import parse_assignments
    from oppo_dist.cli.study import StudyRequest, study_command

    flags = {"envs": envs, "seeds": seeds, "frames": frames}
    request = StudyRequest(
        source=source,
        out=out,
        flags={key: value for key, value in flags.items() if value is not None},
        settings=parse_assignments(set_ or []),
        address=address,
        parallel=parallel,
        runs_per_gpu=runs_per_gpu,
        dry_run=dry_run,
        doctor=doctor,
    )
    study_command(request)


@command()
def report(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN_OR_STUDY_OR_CSV",
            help="Runs, studies, folders of them, or CSV files: a table with the columns method, env, seed, frames "
            "and score, or a file from Stable-Baselines3, TensorBoard or W&B.",
        ),
    ],
    out: Annotated[str, option("DIR", "Where to write. An earlier report there is replaced.")],
    baseline: Annotated[
        str | None, option("LABEL", "The method to improve on. Default: the study's, or one without a bonus.")
    ] = None,
    window: Annotated[
        str | None, option("FRAMES", "The moving average's width. Default: 1M, or a twentieth of a run under 10M.")
    ] = None,
    estimator: Annotated[
        str,
        typer.Option(metavar="per-env|papers", help="How episodes are averaged. The papers' way favours short ones."),
    ] = "per-env",
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Leave damaged runs out, with a warning, and not refuse them.")
    ] = False,
    method: Annotated[list[str] | None, option("LABEL", "Show only these methods, in this order; repeatable.")] = None,
    rename: Annotated[list[str] | None, option("LABEL=NEW", "Give a method another label; repeatable.")] = None,
    color: Annotated[
        list[str] | None, option("LABEL=COLOUR", "Such as PPO=teal or PPO=#0072b2; repeatable.", "--color", "--colour")
    ] = None,
    metric: Annotated[
        list[str] | None,
        option(
            "NAME[:higher|:lower][=LABEL]",
            "Also show this column of the metrics or the episodes, such as success, entropy or 'score>0'; repeatable.",
        ),
    ] = None,
    size: Annotated[
        list[str] | None,
        option("[FIGURE=]WxH", "Of all figures or one, in inches or as in 8.5x6cm. With W alone, the height follows."),
    ] = None,
    band: Annotated[
        str, typer.Option(metavar="sd|se|ci|quartiles|range|none", help="What the band around a mean curve shows.")
    ] = "sd",
    seed_lines: Annotated[bool, typer.Option("--seed-lines/--no-seed-lines", help="Draw each seed's curve.")] = True,
    table_rows: Annotated[str | None, option("tasks|methods", "Which way round the tables are printed.")] = None,
    decimals: Annotated[int | None, option("N", "The tables' decimal places.", min=0, max=10)] = None,
    x_axis: Annotated[
        str | None, option("frames|steps|episodes", "What the figures count time in. Default: frames.")
    ] = None,
    xlim: Annotated[str | None, option("LOW:HIGH", "The curves' range of time, in that unit, such as 0:50M.")] = None,
    ylim: Annotated[
        list[str] | None, option("[TASK=]LOW:HIGH", "The curves' range, in all tasks, one, or a metric; repeatable.")
    ] = None,
    target: Annotated[
        list[str] | None, option("[TASK=]SCORE", "Also show how long each run took to reach this score; repeatable.")
    ] = None,
    score_range: Annotated[
        list[str] | None,
        option("[TASK=]LOW:HIGH", "The scores that count as 0 and 1 where tasks are averaged; repeatable."),
    ] = None,
    share: Annotated[
        list[str] | None, option("KEY", "Show this argument of your code, though it would be withheld; repeatable.")
    ] = None,
    csv_method: Annotated[list[str] | None, option("[FILE=]NAME", "The method of CSV files that name none.")] = None,
    csv_env: Annotated[list[str] | None, option("[FILE=]TASK", "The task of CSV files that name none.")] = None,
    csv_seed: Annotated[list[str] | None, option("[FILE=]N", "Their seed. Default: each run is another.")] = None,
    csv_time: Annotated[
        list[str] | None, option("[FILE=][COLUMN:]UNIT", "Whether their time counts steps or frames.")
    ] = None,
    csv_score: Annotated[
        list[str] | None,
        option("[FILE=][COLUMN][:episodes]", "Their column of scores, and whether each row is a single episode."),
    ] = None,
) -> None:
    """Compare runs in one HTML page, with a paper's figures and tables.

    The figures are also written as PDF and PNG, and the tables as CSV and LaTeX.
    """
    from oppo_dist.cli.report import make_report

    make_report(
        sources,
        out,
        baseline=baseline,
        window=window,
        estimator=estimator,
        skip_damaged=skip_damaged,
        methods=method or [],
        renames=rename or [],
        colours=color or [],
        metrics=metric or [],
        sizes=size or [],
        band=band,
        seed_lines=seed_lines,
        table_rows=table_rows,
        decimals=decimals,
        x_axis=x_axis,
        xlim=xlim,
        ylims=ylim or [],
        targets=target or [],
        score_ranges=score_range or [],
        share=share or [],
        csv_methods=csv_method or [],
        csv_envs=csv_env or [],
        csv_seeds=csv_seed or [],
        csv_times=csv_time or [],
        csv_scores=csv_score or [],
    )


@command("list")
def list_(
    topic: Annotated[
        str | None,
        typer.Argument(metavar="TOPIC", help="learners, bonuses, networks, environments, presets or settings."),
    ] = None,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="WORD", help="Show only what has all these words, such as entropy.")
    ] = None,
    algo: Annotated[str | None, option("NAME", "Show the settings' defaults for this learner. Default: oppo.")] = None,
    bonus: Annotated[str | None, option("NAME", "The same, for this bonus. Default: the learner's.")] = None,
    env: Annotated[str | None, option("NAME", "The same, for this environment. Default: montezuma_revenge.")] = None,
) -> None:
    """List the learners, bonuses, networks, environments, presets or settings.

    \b
    For example:
      oppo-dist list bonuses
      oppo-dist list environments maze
      oppo-dist list settings learning rate --algo ppo --env Hopper-v5
    """
    from oppo_dist.cli.listing.command import print_list
    from oppo_dist.cli.settings import parse_assignments

    print_list(topic, words or [], parse_assignments([], {"algo": algo, "bonus.name": bonus, "env": env}))


@command()
def status(
    location: Annotated[str, typer.Argument(metavar="RUN_OR_STUDY", help="Its folder or URI.")],
    redis: Annotated[str | None, option("URL", "Ask the run's Redis, which answers from any machine.")] = None,
    every_run: Annotated[bool, typer.Option("--all", help="List every run of a large study.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how far a run or a study is.

    It gives the time left, the score, any restarts, and the stage that the others wait for.
    """
    from oppo_dist.cli.status import print_status

    print_status(location, redis, every_run, as_json)


@command()
def doctor(
    device: Annotated[str, option("auto|cpu|cuda", "Where the learners will run. Default: auto.")] = "auto",
    learners: Annotated[str, option("N", "How many must reach each other. Default: 1.")] = "1",
    out: Annotated[str | None, option("DIR_OR_URI", "The folder or bucket that will be written.")] = None,
    redis: Annotated[str | None, option("URL", "The Redis that will carry the segments.")] = None,
    address: Annotated[str | None, option("RAY", "A Ray cluster whose nodes to check.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object at the end.")] = False,
) -> None:
    """Check this machine or a cluster before a long run.

    In about a minute, it tries the GPUs, the learners, the folder, Redis and the nodes.
    """
    from oppo_dist.cli.doctor import print_findings, read_request

    print_findings(read_request(device, learners, out, redis, address), as_json)


@command()
def probe(
    bonus: Annotated[str, option("NAME", "A built-in bonus, such as rnd, or FILE.py:Class.")],
    env: Annotated[str, option("NAME", "An Atari game, bandit_tile, deep_sea, a Gymnasium id or FILE.py:Name.")],
    set_: Annotated[list[str] | None, option("KEY=VALUE", "A setting, as for train; repeatable.", "--set")] = None,
    out: Annotated[str | None, option("DIR", "Where to write the page. Default: a folder under probes/.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and write a page only with --out.")] = False,
) -> None:
    """Check a bonus on random play, before you train with it.

    It takes about a minute, and fails a bonus that is always zero or not exact.
    """
    from oppo_dist.cli.probe import print_probe

    print_probe(bonus, env, set_ or [], out, as_json)


@command()
def bench(
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="WORKLOAD", help="Any of ppo, oppo, rnd, rainbow, rainbow-rnd, pqn, minigrid, e3b, ngu and bonuses."
        ),
    ] = None,
    rounds: Annotated[int, typer.Option(metavar="N", min=1, help="Rounds that are timed.")] = 2,
    runtime: Annotated[
        str | None, option("ray|inline", "inline is one process. Default: ray, if it is installed.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="Where the learner runs.")] = "auto",
    precision: Annotated[str, typer.Option(metavar="auto|fp32|bf16", help="What the learner computes in.")] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object at the end.")] = False,
) -> None:
    """Measure this machine's speed, for each stage and for whole runs.

    It takes minutes; run nothing beside it.
    """
    from oppo_dist.cli.bench import print_benchmarks

    print_benchmarks(parts, rounds, runtime, device, precision, as_json)
