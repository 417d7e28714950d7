//! `fastsock bisect`, and `compare` on revisions, in a scratch repository.

use fastsock_tests::{Outcome, Shell, Signal, wait_until};
use serde_json::Value;

const HOW: &str = "--build 'sh build.sh' --command ./program";

/// Commits 1 to 16, tagged `c1` and so on. Each builds a program that prints 1000 or 800, give or
/// take 1%, and notes its number in `builds`. The build named in `hold` hangs.
fn repository(first_slow: usize, broken: usize) -> Shell {
    let shell = Shell::isolated();
    shell.run("git init -q repo");
    // git chooses between equal halves by the commits' hashes, so those must not change.
    let dates = "GIT_AUTHOR_DATE=2020-01-01T00:00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00:00Z";
    let repo = shell.with(&format!("env -C repo {dates}"));
    shell.write("repo/.gitignore", "/program\n");
    for number in 1..=16 {
        let speed = if number < first_slow { 990 } else { 792 };
        let script = format!(
            "echo {number} >> ~/builds
             while [ \"$(cat ~/hold)\" = \"$(wc -l < ~/builds)\" ]; do sleep 1; done
             [ {number} != {broken} ] || {{ echo 'syntax error' >&2; exit 1; }}
             printf '#!/bin/sh\\necho $(({speed} + $$ %% 16))' > program; chmod +x program"
        );
        shell.write("repo/build.sh", script);
        repo.run("git add .");
        repo.run(&format!(
            "git -c user.name=test -c user.email=test@example.com commit -qm 'Step {number}'"
        ));
        repo.run(&format!("git tag c{number}"));
    }
    repo
}

#[track_caller]
fn bisected(repo: &Shell, arguments: &str, status: i32) -> Value {
    let outcome = repo.attempt(&format!("fastsock bisect {arguments} {HOW} --json"));
    assert_eq!(outcome.status.code(), Some(status), "{}", outcome.stderr);
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn subjects(commits: impl IntoIterator<Item = impl std::borrow::Borrow<Value>>) -> Vec<String> {
    commits.into_iter().map(|it| it.borrow()["subject"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn bisect_names_the_slow_commit_past_a_broken_one() {
    let repo = repository(11, 8);
    repo.write("repo/build.sh", "the user's unsaved work");
    let state =
        || repo.run("sh -c 'git status --short --ignored; git worktree list; git show-ref --head'");
    let before = state();

    let result = bisected(&repo, "c1 c16 -o ../result.json", 1);
    assert_eq!(result["culprit"]["id"], repo.run("git rev-parse c11").trim());
    let skipped =
        result["steps"].as_array().unwrap().iter().filter(|step| step["mark"] == "skipped");
    assert_eq!(subjects(skipped.map(|step| &step["commit"])), ["Step 8"]);
    assert_eq!(result["confirmation"]["verdict"], "slower");
    assert!(
        repo.run("fastsock report ../result.json --format md").contains("The first slow commit is")
    );
    assert_eq!((state(), repo.read("repo/build.sh").as_str()), (before, "the user's unsaved work"));

    assert_eq!(bisected(&repo, "c1 c10", 0)["culprit"], Value::Null);
    let Outcome { status, stderr, .. } = repo.attempt(&format!("fastsock bisect c16 c1 {HOW}"));
    assert!(status.code() == Some(2) && stderr.contains("no ancestor"), "{stderr}");

    let result = crate::compare::compared(&repo, &format!("c10 HEAD~5 {HOW}"));
    assert_eq!(result["verdict"], "slower");
    assert!(result["differences"][0]["new"].as_str().unwrap().ends_with("Step 11"), "{result:#}");
}

#[test]
fn bisect_finds_where_requests_began_to_fail_at_the_same_speed() {
    let repo = repository(3, 0);
    let report = "1000 requests in 1s Non-2xx or 3xx responses: $(( $(./program) < 900 )) \
                  Requests/sec: 1000.00";
    let how = format!("--build 'sh build.sh' --command 'echo {report}' --rounds 2");
    let outcome = repo.attempt(&format!("fastsock bisect c1 c6 {how} --json"));
    let result: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    assert_eq!(result["overall"]["basis"], "loss");
    assert_eq!(result["culprit"]["subject"], "Step 3");
}

#[test]
fn a_broken_neighbour_leaves_two_suspects() {
    let result = bisected(&repository(6, 5), "c1 c16", 1);
    let mut suspects = subjects(result["suspects"].as_array().unwrap());
    suspects.sort();
    assert_eq!(
        (&result["culprit"], suspects),
        (&Value::Null, vec!["Step 5".into(), "Step 6".into()])
    );
}

#[test]
fn an_interrupted_search_goes_on_where_it_stopped() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let repo = repository(4, 0);
        // The two ends and two steps are done by then.
        repo.write("hold", "5");
        let mut first = repo.start(&format!("env TMPDIR=$PWD fastsock bisect c1 c16 {HOW}"));
        wait_until("the fifth build begins", || repo.read("builds").lines().count() == 5);
        let rival = repo.attempt(&format!("fastsock bisect c1 c16 {HOW}"));
        assert!(rival.stderr.contains("another compare or bisect"), "{}", rival.stderr);
        first.pid().signal(signal);
        assert!(!first.outcome().status.success());

        let done = repo.read("builds");
        let done: Vec<_> = done.lines().collect();
        repo.write("hold", "");
        repo.write("builds", "");
        let result = bisected(&repo, "c1 c16", 1);
        assert_eq!(result["culprit"]["subject"], "Step 4");
        assert!(
            repo.read("builds").starts_with(&format!("1\n{}\n", done[4])),
            "{}",
            repo.read("builds")
        );
    }
}
