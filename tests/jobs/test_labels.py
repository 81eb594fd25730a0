import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattledger.config import load_config
from wattledger.config.jobs import JobsConfig
from wattledger.errors import UserError
from wattledger.records import JobName
from wattledger.relabel import MAX_LENGTH, Relabeller, clean

JOB = JobName("slurm", "7", "train-0042", "phys-a", "alice")


@pytest.fixture
def load(tmp_path):
    def load(section):
        (tmp_path / "c.yml").write_text(f"jobs: {section}")
        return Relabeller(load_config(tmp_path / "c.yml").jobs)

    return load


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ("{}", ("train-0042", "phys-a", "alice")),
        ("{relabel: [{match: {team: phys-.*}, set: {team: physics}}]}", ("train-0042", "physics", "alice")),
        ("{relabel: [{match: {team: phys}, set: {team: physics}}]}", ("train-0042", "phys-a", "alice")),
        (
            "{relabel: [{match: {team: phys-a, user: bob}, set: {team: x}}]}",
            ("train-0042", "phys-a", "alice"),
        ),
        (
            "{relabel: [{match: {job_name: '(?P<stem>.+)-\\d+'}, set: {job_name: $stem}}]}",
            ("train", "phys-a", "alice"),
        ),
        (
            "{relabel: [{set: {team: $user}}, {match: {team: alice}, set: {team: 007}}]}",
            ("train-0042", "007", "alice"),
        ),
        (
            "{drop_labels: [user], relabel: [{match: {user: alice}, set: {team: ml}}]}",
            ("train-0042", "ml", "none"),
        ),
    ],
)
def test_labels_are_mapped_in_order_and_then_dropped(load, section, expected):
    assert load(section).apply(JOB) == JobName("slurm", "7", *expected)


@pytest.mark.parametrize(
    ("scheduler", "name", "shown"),
    [
        ("systemd", "user-1000.slice", "user-none.slice"),
        ("systemd", "user-runtime-dir@1000.service", "user-runtime-dir@none.service"),
        ("process", "user-1000", "user-none"),
        ("systemd", "end-user-2.service", "end-user-2.service"),
        ("container", "user-2", "user-2"),
    ],
)
def test_a_dropped_user_takes_the_uid_out_of_ids_and_names(load, scheduler, name, shown):
    job = JobName(scheduler, f"user-7/{name}", name, user="1000")
    assert load("{drop_labels: [user]}").apply(job) == JobName(scheduler, f"user-7/{shown}", shown)


@pytest.mark.parametrize(
    ("scheduler", "job_id"),
    [("systemd", "n1/jupyter-{}.service"), ("kubernetes", "n1/pod/jupyter-{}"), ("guest", "n1/lxc/{}")],
)
def test_with_users_and_names_dropped_an_id_holds_no_name_and_still_tells_jobs_apart(load, scheduler, job_id):
    relabeller = load("{drop_labels: [user, job_name]}")
    alice, again, bob = (
        relabeller.apply(JobName(scheduler, job_id.format(user), user, user=user))
        for user in ("alice", "alice", "bob")
    )
    assert "alice" not in repr(alice) and alice.job_id.startswith("n1/")
    assert alice == again != bob
    assert relabeller.apply(JOB).job_id == JOB.job_id


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (
            "{relabel: [{match: {team: '('}, set: {team: x}}]}",
            r"relabel\[0\].*match.team.*regular expression",
        ),
        ("{relabel: [{match: {account: a}, set: {team: x}}]}", "account.*expected one of.*team"),
        ("{relabel: [{set: {team: $typo}}]}", "set.team.*job_name"),
        ("{relabel: [{set: {job_id: x}}]}", "job_id.*expected one of"),
        ("{relabel: [{set: {}}]}", "at least one"),
        ("{drop_labels: [job_id]}", "drop_labels.*expected one of.*user"),
        ("{processes: [{job_name: x}]}", r"processes\[0\].*`command`, `user` or both"),
        ("{processes: [{command: '*.py'}]}", "command.*regular expression"),
        ("{kubernetes: {api_url: 10.0.0.1}}", "api_url"),
    ],
)
def test_a_wrong_rule_stops_the_start_with_its_path(load, section, message):
    with pytest.raises(UserError, match=message):
        load(section)


def test_blank_labels_fall_back_and_the_nodes_own_names_are_kept_free(load):
    assert load("{}").apply(JobName("slurm", "7", " \n", "", "")) == JobName("slurm", "7", "7")
    assert load("{}").apply(JobName("slurm", "7", "_idle")).job_name != "_idle"


def test_long_names_are_cut_but_stay_apart():
    first, second = clean("x" * 10_000 + "a"), clean("x" * 10_000 + "b")
    assert first != second and len(first) == len(second) == MAX_LENGTH


@given(st.binary(max_size=600).map(lambda raw: raw.decode(errors="surrogateescape")) | st.text())
def test_any_name_becomes_one_short_line_of_utf8(text):
    cleaned = clean(text)
    assert len(cleaned.encode().decode().splitlines()) <= 1 and len(cleaned) <= MAX_LENGTH
    assert clean(cleaned) == cleaned


@pytest.mark.parametrize("ours", ["_idle", "_system", "_unplaced", "_unnamed", "_other", "_dropped"])
def test_nobody_can_pose_under_one_of_our_own_names(ours):
    name = Relabeller(JobsConfig()).apply(JobName("slurm", "7", ours, ours, f" {ours}"))
    assert {name.job_name, name.team, name.user} == {f"{ours}_"}


@pytest.mark.parametrize(
    ("rule", "team"),
    [
        ({"match": {"team": ".*"}, "set": {"team": "misc"}}, "_unnamed"),
        ({"set": {"team": "hpc-$team"}}, "_unnamed"),
        ({"match": {"user": "ada"}, "set": {"team": "ml"}}, "ml"),
    ],
)
def test_an_unnamed_job_gets_a_team_only_from_a_rule_that_does_not_need_its_own(rule, team):
    relabeller = Relabeller(msgspec.convert({"relabel": [rule]}, JobsConfig))
    assert relabeller.apply(JobName("slurm", "7", "7", user="ada"), unnamed=True).team == team
