"""Batches: their jobs, their failures, and running them again."""

import json
import pickle
import shutil
import subprocess
from functools import partial
from importlib.metadata import version
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd
import psutil
import pytest
from ratings_oracle import questionnaire
from support import CONFIGS, ROOT, SMALL, assert_same_moments, finish, moments, race_trials, run, start, wait_for

import lnr_jax
from lnr_jax.data import sources
from lnr_jax.errors import DeviceMemoryError, InputError
from lnr_jax.inference.cohort import Cohort, current_cohort, run_together
from lnr_jax.race.series import read_series
from lnr_jax.run import fitting
from lnr_jax.run.batch import jobs as batch_jobs
from lnr_jax.run.batch import launch, local, worker
from lnr_jax.run.batch.jobs import BatchFile

GRM = "data: {scale: [1, 5]}\nmodel: {family: thresholds, variant: grm}\nreport: false\n"
SITES = ["=A1", "a/b", "007"]


def answers(seed, people=100):
    return questionnaire(np.random.default_rng(seed), people, [[-1.6, -0.4, 0.4, 1.5]] * 5)


def jobs_of(folder, text):
    (file := folder / "batch.yaml").write_text(text)
    return BatchFile(file).jobs(folder / "out")


def stamps(out):
    return {file.parent.name: file.stat().st_mtime_ns for file in out.glob("*/run.json")}


def kill_a_worker(launcher, out):
    """Once one has begun a fit."""

    def at_work():
        workers = psutil.Process(launcher.pid).children(recursive=True)
        return next((x for x in workers if any(f"{out}/logs" in file.path for file in x.open_files())), None)

    wait_for(at_work).kill()


def test_a_batch_survives_a_bad_file_and_a_killed_worker_and_then_does_only_what_changed(tmp_path):
    (tmp_path / "grm.yaml").write_text(GRM)
    (table := answers(0, 300).assign(site=SITES * 100)).to_csv(tmp_path / "all.csv", index=False)
    answers(1).to_csv(tmp_path / "wave-1.csv", index=False)
    answers(2).replace(5, 9).to_csv(tmp_path / "wave-2.csv", index=False)
    (file := tmp_path / "batch.yaml").write_text(
        "workers: 1\njobs:\n- {config: grm.yaml, data: all.csv, split_by: site}\n"
        "- {config: grm.yaml, data: wave-*.csv, grid: {inference.points: [7]}}\n"
    )
    kill_a_worker(launcher := start("batch", file), out := tmp_path / "batch-fits")
    status, output = finish(launcher)
    assert (status, "A worker died" in output, "Traceback" in output) == (2, True, False), output
    assert "5 jobs: 4 converged, 1 failed" in output
    jobs, results = (pd.read_csv(out / name, dtype=str, index_col=0) for name in ("jobs.csv", "results.csv"))
    assert list(jobs["data.only.site"][:3]) == ["'=A1", "a/b", "007"]
    assert "wave-2.csv, line" in jobs.problem.iloc[-1] and set(results.index) == set(jobs.index[:-1])

    model, part = lnr_jax.Thresholds(variant="grm"), table[table.site == "007"].drop(columns="site")
    alone = lnr_jax.fit(model, part, data={"scale": [1, 5]}, progress=False).summary()
    rows = results.loc[jobs.index[2]].set_index("parameter")
    np.testing.assert_allclose(rows.loc[alone.index, list(alone)].astype(float), alone, 1e-6, 1e-9)
    assert lnr_jax.load(out / jobs.index[2]).with_predictive(2).posterior["observed_data"]

    before = stamps(out)
    table[:-1].to_csv(tmp_path / "all.csv", index=False)
    answers(2).to_csv(tmp_path / "wave-2.csv", index=False)
    assert lnr_jax.batch(file, progress=False).count("converged") == 5
    assert {name for name, time in stamps(out).items() if before.get(name) != time} == set(jobs.index[[2, 4]])
    before = stamps(out)
    assert (run("batch", file).exit_code, stamps(out)) == (0, before)


def test_a_dry_run_names_every_mistake_and_writes_nothing(study):
    (study / "typo.yaml").write_text(SMALL.replace("match", "mtach"))
    (file := study / "batch.yaml").write_text(
        "workers: 1\njobs:\n- config: [small.yaml, typo.yaml, absent.yaml]\n"
        "- {config: small.yaml, data: [none-*.csv], grid: {inference.chains: [4, none]}}\n"
        "- {config: small.yaml, split_by: conditon}\n"
        "- {config: small.yaml, set: {inference: {devices: 3}}}\n"
    )
    result = run("batch", file, "--dry-run")
    expected = "typo.yaml, line 2", "absent.yaml", "no file matches", "batch.yaml: inference.chains", "'condition'?"
    assert [
        part for part in (*expected, "JAX finds 1", "7 jobs: 6 failed, 1 waiting") if part not in result.output
    ] == []
    assert result.exit_code == 2 and not (study / "batch-fits").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SMALL, "not a batch file"),
        (
            "jobs: [{config: small.yaml, grid: {method: [hmc]}}]",
            "jobs.0.grid.method: an option begins with its section",
        ),
        ("jobs: [{config: small.yaml, grid: {report: [true]}}]", "--set report would undo"),
        (
            "jobs:\n- config: small.yaml\n  splitby: x\n",
            "line 3: jobs.0.splitby: unknown option. Did you mean 'split_by'?",
        ),
        ("jobs: [{config: small.yaml, grid: {inference.seed: []}}]", "at least 1 item"),
        ('jobs: [{config: small.yaml}]\nslurm: {sbatch: {qos: "a\\nrm x"}}', "slurm.sbatch.qos"),
        (
            "jobs:\n- config: small.yaml\n  grid:\n"
            f"    inference.seed: &x {list(range(99))}\n    inference.draws: *x\n    inference.warmup: *x\n",
            "limit of 100,000 jobs",
        ),
    ],
)
def test_a_mistake_in_the_batch_file_stops_it(study, text, expected):
    (file := study / "batch.yaml").write_text(text)
    result = run("batch", file, "--set", "report=false")
    assert result.exit_code == 2 and expected in result.output


def test_a_batch_leaves_the_users_own_tables_alone(study):
    (study / "batch.yaml").write_text("jobs: [{config: small.yaml}]")
    (study / "results.csv").write_text("mine")
    assert run("batch", study / "batch.yaml", "--out", study).exit_code == 2
    assert (study / "results.csv").read_text() == "mine"


def test_jobs_keep_their_names_as_a_batch_grows_and_no_two_share_one(study):
    few = jobs_of(study, "jobs: [{config: small.yaml, grid: {model.mu: [match]}, split_by: condition}]")
    many = jobs_of(study, "jobs: [{config: small.yaml, grid: {model.mu: [a+b, match, a*b, A+B]}, split_by: condition}]")
    assert len({job.name.casefold() for job in many}) == 8
    assert {(job.name, job.inputs) for job in few} < {(job.name, job.inputs) for job in many}


def test_a_split_changes_with_its_own_rows_and_their_levels_only(study):
    def inputs(table, order):
        table.assign(condition=pd.Categorical(table.condition, order)).to_parquet(study / "all.parquet")
        return {
            job.inputs for job in jobs_of(study, "jobs: [{config: small.yaml, data: all.parquet, split_by: person}]")
        }

    trials = race_trials(np.random.default_rng(0), people=3, each=10)
    assert inputs(trials[10:], ["easy", "hard"]) < inputs(trials, ["easy", "hard"])
    assert not inputs(trials, ["hard", "easy"]) & inputs(trials, ["easy", "hard"])


def test_data_that_change_while_a_job_waits_are_not_fitted_under_the_old_name(study):
    (job,) = jobs_of(study, "jobs: [{config: small.yaml}]")
    (study / "out/logs").mkdir(parents=True)
    race_trials(np.random.default_rng(1), people=4, each=100).to_csv(study / "trials.csv")
    assert "changed since" in worker.fit([job], device="auto")[0].problem


def test_rows_with_no_label_to_split_by_are_refused_unless_they_are_excluded(study):
    trials = pd.read_csv(file := study / "trials.csv", keep_default_na=False)
    trials.assign(condition=trials.condition.mask(trials.index == 5)).to_csv(file, index=False)
    (job,) = jobs_of(study, "jobs: [{config: small.yaml, split_by: condition}]")
    assert "line 7" in job.problem and "is blank" in job.problem
    text = "jobs: [{config: small.yaml, split_by: [condition, stimulus], set: {data.exclude: missing(condition)}}]"
    assert [job.problem for job in jobs_of(study, text)] == [""] * 4


@pytest.mark.parametrize("option", ["letter_case: ignore", "letter_case: matters", "decimal: ','", ""])
def test_labels_that_differ_in_their_decimal_mark_are_not_pooled(tmp_path, option):
    (tmp_path / "doses.csv").write_text("dose;person;response;rt\n1,5;1;left;1\n1.5;2;right;2\n")
    (tmp_path / "race.yaml").write_text(f"data: {{file: doses.csv, {option}}}")
    (job,) = jobs_of(tmp_path, "jobs: [{config: race.yaml, split_by: dose}]")
    assert "doses.csv, line" in job.problem and "'1,5'" in job.problem and "letter case" not in job.problem


def test_jobs_whose_names_collide_get_a_folder_each(study, monkeypatch):
    monkeypatch.setattr(batch_jobs, "digest", lambda *parts: "0" * 64)
    jobs = jobs_of(study, "jobs: [{config: small.yaml, grid: {model.mu: [a+b, A+B, a*b, a+b]}}]")
    assert [job.labels["model.mu"] for job in jobs] == ["a+b", "A+B", "a*b"]
    assert len({job.name.casefold() for job in jobs}) == 3


def test_jobs_keep_the_names_and_hashes_that_release_0_2_gave_them(tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/a.csv").write_text("site,person,response,rt\nx,1,l,0.5\ny,2,r,0.6\n")
    (tmp_path / "c.yaml").write_text(
        "data: {exclude: [rt > 9], derive: {z: rt * 2}}\nmodel: {mu: z, priors: {mu_z: 'normal(0, 1)'}}\n"
    )
    jobs = jobs_of(
        tmp_path,
        "jobs:\n- {config: c.yaml, data: raw/*.csv, split_by: site}\n"
        "- {config: c.yaml, data: raw/a.csv, set: {data.factors: [site]}, grid: {data.only: [{site: x}]}}\n",
    )
    assert {job.name: job.inputs[:12] for job in jobs} == {
        "c_a_site-x_cda20f67": "a72a668c6a4a",
        "c_a_site-y_10cccf61": "f2ba4a2f15ce",
        "c_a_only-site-x_83bc053a": "44c3284876dd",
    }


@pytest.mark.parametrize("folder", ["C:/Users/me/study", "E:/", "//server/share/study"])
def test_on_windows_a_jobs_name_does_not_depend_on_where_its_folder_is(folder):
    folder, given = PureWindowsPath(folder), PureWindowsPath(r"raw\*.csv")
    assert batch_jobs._as_listed(folder / "raw" / "a.csv", given, folder) == "raw/a.csv"


def test_a_split_file_is_read_once_and_each_job_holds_only_its_own_rows(study, trials, monkeypatch):
    reads, read_file, held = [], sources.read_file, {}
    monkeypatch.setattr(sources, "read_file", lambda *given: reads.append(1) or read_file(*given))
    for sites in (20, 2):
        pd.concat(trials.assign(site=f"s{i}") for i in range(sites)).to_csv(study / "trials.csv", index=False)
        jobs = jobs_of(study, "jobs: [{config: small.yaml, split_by: site, grid: {inference.seed: [1, 2]}}]")
        held[sites] = len(pickle.dumps(jobs[0]))
    assert held[20] < 1.1 * held[2]

    def only_read(folder, config, source, *_, **__):
        raise InputError(f"{len(fitting._open_study(config, source)[0])} rows")

    (study / "out/logs").mkdir(parents=True)
    monkeypatch.setattr(fitting, "fit_into", only_read)
    monkeypatch.setattr(worker, "hash_source", reads.append)
    assert [reply.problem for reply in worker.check(jobs, here=False)] == [""] * 4
    assert [worker.fit([job], device="auto")[0].problem for job in jobs] == ["160 rows"] * 4
    assert len(reads) == 2


@pytest.mark.parametrize("order", ["null", "trial"])
def test_a_splits_own_rows_give_the_model_and_audit_of_the_whole_file(tmp_path, trials, order):
    trials = trials.assign(trial=np.tile(np.arange(40), 4), site=np.repeat(["a", "b"], 80))
    trials = trials.assign(task=np.where(trials.trial < 2, "practice", "main"), half=trials.trial // 20)
    for person, rows in trials.groupby("person"):
        text = rows.to_csv(index=False).replace("\n", "\n" + "," * 9 + "\n", 1)  # with a blank row
        (tmp_path / f"{person}.csv").write_text(text)
    (tmp_path / "race.yaml").write_text(
        f"data: {{file: p*.csv, only: {{task: main}}, exclude: rt > 1.2, order: {order},\n"
        "  derive: {late: center(trial)}}\nmodel: {mu: match, contaminants: false}\n"
    )
    jobs = jobs_of(tmp_path, "jobs: [{config: race.yaml, split_by: [site, half]}]")
    for job in (jobs[0], jobs[-1]):
        own, own_study = fitting._open_study(job.file.config, worker._own_table(job))
        whole, whole_study = fitting._open_study(job.file.config, tmp_path / "p*.csv")
        assert (own.audit(), own_study.audit()) == (whole.audit(), whole_study.audit())
        assert own.place(own.frame.index > own.frame.index[-2]) == whole.place(own.frame.index > own.frame.index[-2])
        pd.testing.assert_frame_equal(own.frame, whole.frame)
        steps = [getattr(read_series(x, job.file.config.data, x.factor("person")), "steps", []) for x in (own, whole)]
        np.testing.assert_array_equal(*steps)


@pytest.fixture
def finished(study, monkeypatch):
    """A batch whose two jobs have stored fits, and which must start no worker."""
    jobs = jobs_of(study, "jobs: [{config: small.yaml, grid: {inference.seed: [1, 2]}}]")
    for job in jobs:
        record = shutil.copytree(ROOT / "tests/stored/format-1-data", job.folder) / "run.json"
        changes = {"inputs": job.inputs, "converged": True, "problems": [], "versions": {"lnr-jax": version("lnr-jax")}}
        record.write_text(json.dumps(json.loads(record.read_text()) | changes))
    monkeypatch.setattr(launch, "_check", lambda jobs, *_, **__: pytest.fail(f"{jobs[0].name} would be fitted"))
    assert again(study).exit_code == 0
    return jobs


def again(study, *options):
    return run("batch", study / "batch.yaml", "--out", study / "out", *options)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("summary.csv", lambda text: text.replace(",", ";")),
        ("summary.csv", lambda text: text.replace("-0.36647091", '"-0,36647091"')),
        ("summary.csv", lambda text: text[:-20]),
        ("summary.csv", lambda text: ""),
        ("run.json", lambda text: "[]"),
        ("run.json", lambda text: text[:99]),
        *[("run.json", lambda text, key=key: text.replace(f'"{key}"', '"x"')) for key in ("inputs", "files", "rows")],
    ],
)
def test_a_damaged_fit_is_named_and_left_alone_and_the_batch_goes_on(study, finished, name, damage):
    damaged, whole = finished
    file = damaged.folder / name
    file.write_text(damage(file.read_text()))
    before, result = contents(damaged.folder), again(study, "--quiet")
    assert result.exit_code == 2 and f"FAILED {damaged.name}" in result.output and f"its {name}" in result.output
    assert set(pd.read_csv(study / "out/results.csv").job) == {whole.name}
    assert contents(damaged.folder) == before


def test_a_job_that_was_stopped_before_its_report_is_taken_up_again(study, finished, monkeypatch):
    file = finished[1].folder / "run.json"
    record = json.loads(file.read_text())
    record["config"]["report"] = True
    record["files"] = [name for name in record["files"] if name != "report.html"]
    file.write_text(json.dumps(record))
    taken_up = []
    monkeypatch.setattr(launch, "_check", lambda jobs, *_, **__: taken_up.extend(job.name for job in jobs) or [])
    assert again(study).exit_code == 0
    assert taken_up == [finished[1].name]


def test_a_fit_from_another_release_is_kept_and_named(study, finished):
    assert "KEPT" not in again(study).output
    record = finished[1].folder / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"versions": {"lnr-jax": "0.0.7"}}))
    result = again(study, "--quiet")
    assert result.exit_code == 0 and f"KEPT {finished[1].name}: fitted by lnr_jax 0.0.7" in result.output


@pytest.mark.parametrize("release_0_2", [False, True])
def test_a_table_that_took_the_place_of_a_batchs_own_is_not_replaced(study, finished, release_0_2):
    mark = study / "out/.lnr-jax-batch"
    mark.write_text("" if release_0_2 else mark.read_text())
    (table := study / "out/results.csv").rename(study / "kept.csv")
    shutil.copy(study / "trials.csv", table)
    assert "no batch wrote it" in again(study).output
    assert table.read_bytes() == (study / "trials.csv").read_bytes()
    (study / "kept.csv").replace(table)
    assert again(study).exit_code == 0


@pytest.mark.parametrize(
    "entry",
    ["data: out/results.csv", "data: '*/*.csv'", "set: {data.file: out/*/per_*.csv}", "data: out/JOB/per_person.csv"],
)
def test_a_batch_does_not_read_what_it_would_replace(study, finished, entry):
    entry = entry.replace("JOB", finished[0].name)
    (study / "batch.yaml").write_text(
        f"jobs:\n- {{config: small.yaml, grid: {{inference.seed: [1]}}}}\n- {{config: small.yaml, {entry}}}\n"
    )
    before, result = contents(study), again(study)
    assert result.exit_code == 2 and "choose another folder for the results" in result.output
    assert contents(study) == before


def test_a_pattern_that_would_match_the_tables_is_refused_before_they_exist(study):
    (study / "batch.yaml").write_text("jobs: [{config: small.yaml, data: '*.csv'}]")
    assert (
        "would match the batch's own jobs.csv" in run("batch", study / "batch.yaml", "--out", study, "--dry-run").output
    )


def test_each_gpu_gets_its_own_worker():
    assert local.environments(["2", "5"], None) == [{"CUDA_VISIBLE_DEVICES": "2"}, {"CUDA_VISIBLE_DEVICES": "5"}]
    assert all(x["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false" for x in local.environments(["0"], 2))


def test_fits_that_are_vmapped_together_each_get_their_own_result(monkeypatch):
    model, widths, meet = lnr_jax.Race(mu="match + (1 | person)", sigma=1, contaminants=False), [], Cohort.meet
    trials = race_trials(np.random.default_rng(0), people=4, each=100)
    grm, scale = lnr_jax.Thresholds(variant="grm"), {"scale": [1, 5]}
    fits = [
        *(partial(lnr_jax.fit, model, trials.assign(rt=trials.rt * factor), progress=False) for factor in (1, 1.5)),
        *(partial(lnr_jax.fit, grm, answers(seed), data=scale, progress=False) for seed in (1, 2)),
    ]

    def counted(self, key, run_all, item):
        return meet(self, key, lambda items: widths.append((type(item), len(items))) or run_all(items), item)

    monkeypatch.setattr(Cohort, "meet", counted)
    for fit, together in zip(fits, run_together(fits), strict=True):
        alone = fit()
        assert together.converged
        if alone.run["method"] == "mml":  # whose searches end within 0.05 standard errors of the maximum
            assert (
                (alone.summary().estimate - together.summary().estimate).abs() <= 0.05 * alone.summary().sd + 1e-9
            ).all()
        else:
            each = (map(moments, x.posterior["posterior"].values()) for x in (alone, together))
            assert_same_moments(*(pd.concat(x, ignore_index=True) for x in each))
    assert len({kind for kind, width in widths if width == 2}) == 2


def test_a_group_that_runs_out_of_memory_goes_in_halves(study, monkeypatch):
    sizes = []

    def fit(job, device):
        sizes.append(size := current_cohort().size if current_cohort() else 1)
        return DeviceMemoryError("full") if size > 2 or job is jobs[0] else None

    jobs = jobs_of(study, "jobs: [{config: small.yaml, grid: {inference.seed: [1, 2, 3, 4]}}]")
    monkeypatch.setattr(worker, "_fit", fit)
    assert [reply.problem for reply in worker.fit(jobs, device="auto")] == ["full", "", "", ""]
    assert sorted(sizes) == [1, 2, 2, 2, 2, 4, 4, 4, 4]


def kill_a_task(launcher, out):
    def at_work():
        tasks = (x for x in psutil.process_iter(["cmdline"]) if str(out / "slurm") in (x.info["cmdline"] or []))
        return next((x for x in tasks if any(f"{out}/logs" in file.path for file in x.open_files())), None)

    wait_for(at_work).kill()


@pytest.mark.slow
@pytest.mark.parametrize("where", ["local", "slurm"])
def test_fifty_fits_with_a_bad_file_and_a_killed_worker(tmp_path, where):
    if where == "slurm" and not (
        shutil.which("sinfo") and subprocess.run("sinfo", capture_output=True).returncode == 0
    ):
        pytest.skip("run it under tests/with_slurm.sh")
    rng = np.random.default_rng(0)
    design = race_trials(rng, people=4, each=100)
    for i in range(17):
        design.assign(rt=(design.rt * rng.lognormal(0, 0.1, len(design))).round(4)).to_csv(tmp_path / f"race-{i}.csv")
        answers(i, 200).to_csv(tmp_path / f"answers-{i}.csv", index=False)
    for i in range(16):
        ratings = np.digitize(rng.normal(0, 1.2, 24) + rng.normal(0, 0.9, (12, 24)), [-1, 0, 1]) + 1
        pd.DataFrame(ratings).add_prefix("q").to_csv(tmp_path / f"panel-{i}.csv", index=False)
    (tmp_path / "race-3.csv").write_text("person,stimulus,response,rt\n1,left,left,fast\n")
    (tmp_path / "small.yaml").write_text(SMALL)
    (file := tmp_path / "batch.yaml").write_text(
        "set: {report: false}\nslurm: {cpus: 1, memory_gb: 2, tasks: 4}\njobs:\n"
        "- {config: small.yaml, data: race-*.csv}\n"
        f"- {{config: {CONFIGS / 'stm.yaml'}, data: answers-*.csv}}\n"
        f"- {{config: {CONFIGS / 'ltrm.yaml'}, data: panel-*.csv,"
        "  set: {data.scale: [1, 4], model.difficulty: fixed}}\n"
    )
    command, out = ("batch", file, *["--local"] * (where == "local")), tmp_path / "batch-fits"
    (kill_a_worker if where == "local" else kill_a_task)(launcher := start(*command), out)
    status, output = finish(launcher)
    print(output)
    jobs, before = pd.read_csv(out / "jobs.csv", index_col=0), stamps(out)
    assert (status, len(jobs), len(before)) == (2, 50, 49)
    assert output.count("A worker died" if where == "local" else "Submitted") == (1 if where == "local" else 2)
    assert list(jobs.data[jobs.status == "failed"]) == ["race-3.csv"] and "'fast'" in output
    assert all(len(lnr_jax.load(out / name).summary()) for name in before)
    assert pd.read_csv(out / "results.csv").job.nunique() == 49
    status, output = finish(start(*command))
    assert (status, stamps(out), "To fit: 0" in output) == (2, before, True)
