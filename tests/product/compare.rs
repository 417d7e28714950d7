//! `fastsock compare` on logs and saved results, and on stands that need no network.

use fastsock_tests::{Outcome, Pid, Shell, Signal, wait_until};
use serde_json::Value;

/// The result that `--json` prints, having checked that the exit status fits it.
#[track_caller]
pub(crate) fn compared(shell: &Shell, arguments: &str) -> Value {
    let Outcome { status, stdout, stderr } =
        shell.start(&format!("fastsock compare --json {arguments}")).slow().outcome();
    let result: Value = serde_json::from_str(&stdout).expect(&stderr);
    assert_eq!(status.code(), Some((result["verdict"] == "slower").into()), "{stdout}");
    result
}

#[track_caller]
fn refusal(shell: &Shell, arguments: &str) -> String {
    let Outcome { status, stderr, .. } = shell.attempt(&format!("fastsock compare {arguments}"));
    assert_eq!(status.code(), Some(2), "{stderr}");
    stderr
}

/// iperf3's text, with a row for each of these Gbit/s.
fn log(rates: &[f64]) -> String {
    let row = |start: usize, end: usize, rate: f64| {
        let megabytes = rate * 119.2 * (end - start) as f64;
        format!("[  5] {start}.00-{end}.00 sec {megabytes:.0} MBytes {rate:.2} Gbits/sec")
    };
    let rows = rates.iter().enumerate().map(|(second, &rate)| row(second, second + 1, rate) + "\n");
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    rows.collect::<String>() + &row(0, rates.len(), mean) + " receiver\n"
}

fn shell_with_logs() -> Shell {
    let shell = Shell::isolated();
    shell.write("old.txt", log(&[8.0; 10]));
    shell.write("<b>new.txt", log(&[5.0, 5.0, 1.0, 5.0, 5.0, 5.0, 5.0, 3.0, 5.0, 5.0]));
    shell
}

#[test]
fn two_logs_get_a_verdict_a_plateau_and_dips() {
    let shell = shell_with_logs();
    let Outcome { status, stdout, .. } =
        shell.attempt("fastsock compare old.txt '<b>new.txt' -o result.json");
    assert_eq!(status.code(), Some(1));
    for finding in [
        "Slower: TCP throughput went from 8.00 to 4.40 Gbit/s, -45.0%",
        "a plateau at 5.00 Gbit/s with dips at 2 and 7 s; the worst interval has 1.00 Gbit/s",
        "The plateau moved by -37.5%",
        "One run a side cannot show run-to-run noise",
    ] {
        assert!(stdout.contains(finding), "{stdout}");
    }
    let page = shell.run("fastsock report result.json");
    assert_eq!(page.matches("<svg").count(), 1);
    assert!(
        page.contains("old: old.txt")
            && page.contains("new: &lt;b&gt;new.txt")
            && !page.contains("<b>new")
    );

    assert_eq!(compared(&shell, "'<b>new.txt' old.txt")["verdict"], "faster");
    // A saved comparison stands for its new side.
    assert_eq!(compared(&shell, "old.txt result.json")["new"]["value"], 4.4e9);
}

#[test]
fn the_real_iperf3_reads_alike_in_text_and_json() {
    let shell = Shell::isolated();
    let mut server = shell.start("iperf3 --server --forceflush");
    for (test, options) in ["-P 2", "-R -f K", "-u", "--bidir"].iter().enumerate() {
        for (offset, (file, format)) in [("text", ""), ("json", "--json")].iter().enumerate() {
            server.await_output(&format!("test #{}", 2 * test + offset + 1));
            shell.run(&format!(
                "iperf3 -c 127.0.0.1 -b 40M -t 1 -i 0.2 {options} {format} > {file}"
            ));
        }
        let result = compared(&shell, "text json");
        let streams = if matches!(*options, "-P 2" | "--bidir") { 2.0 } else { 1.0 };
        for side in ["old", "new"] {
            // iperf3 paces itself, and a slip in a unit or a sum would be a factor of 2 or more.
            let share = result[side]["value"].as_f64().unwrap() / (streams * 40e6);
            assert!((0.55..1.5).contains(&share), "{options}: {result:#}");
        }
        assert_eq!(result["differences"], serde_json::json!([]), "{options}");
        let detail = if *options == "-u" { "jitter_us" } else { "retransmits" };
        for side in ["old", "new"].map(|side| &result[side]) {
            assert!(side["details"][detail].is_number(), "{options}: {result:#}");
            assert_eq!(side["loss_percent"].is_number(), *options == "-u", "{result:#}");
        }
    }
}

#[test]
fn what_cannot_be_compared_is_refused_with_the_cause() {
    let shell = shell_with_logs();
    shell.write("wrk.txt", "Requests/sec: 1000.00\n");
    shell.write("two.txt", log(&[8.0]) + &log(&[8.0]).replace("[  5]", "[  7]"));
    shell.write("notes.txt", "It is slow.\n");
    shell.write("typo.toml", "client = ''\nsetupp = ''\n");
    shell.write("unplaced.toml", "client = ''\n");
    shell.write("one-host.toml", "[[port]]\ncable = 'c'\naddresses = ['198.18.0.1/24']\n[[port]]\ncable = 'c'\naddresses = ['198.18.1.1/24']\n");
    shell.write("bad-config.toml", "[[port]]\nmtu = 1\n");
    for (arguments, cause) in [
        ("old.txt missing", "no file, folder or git revision"),
        ("old.txt notes.txt", "notes.txt: it is nothing that can be compared"),
        ("old.txt wrk.txt", "compare two runs of one test"),
        ("old.txt two.txt", "different tests (streams"),
        ("old.txt typo.toml", "typo.toml: line 2: unknown field `setupp`"),
        ("old.txt unplaced.toml", "add `address"),
        ("old.txt one-host.toml", "needs two hosts"),
        ("old.txt bad-config.toml", "bad-config.toml:"),
        ("old.txt .", "holds no build of fastsock"),
        ("old.txt wrk.txt -o old.txt", "would replace old.txt"),
        ("old.txt unplaced.toml --slices", "one is a file of results"),
        ("old.txt old.txt --tolerance 3", "such as 3%"),
        (". . --command no-such-program", "not installed"),
    ] {
        let message = refusal(&shell, arguments);
        assert!(message.contains(cause), "{arguments}: {message}");
    }
    assert_eq!(compared(&shell, "old.txt two.txt --allow-unlike")["verdict"], "faster");
}

/// Each stand notes its turns in `turns`, and leaves a process running whose id is in `pids`.
fn shell_with_stands() -> Shell {
    let shell = Shell::isolated();
    for (name, figure) in [("a", 100), ("b", 80)] {
        let setup = format!("printf {name} >> turns; sleep 600 & echo $! >> pids");
        let keys = format!("setup = '{setup}'\nteardown = 'printf . >> turns'\n");
        shell.write(&format!("{name}.toml"), format!("{keys}client = 'env FIGURE={figure}'\n"));
    }
    shell
}

fn await_no_leftovers(shell: &Shell) {
    let pids: Vec<_> = shell.read("pids").lines().map(|pid| Pid(pid.parse().unwrap())).collect();
    assert!(!pids.is_empty());
    wait_until("what the setups started has ended", || pids.iter().all(|pid| !pid.is_alive()));
}

#[test]
fn stands_take_turns_until_the_verdict_is_sure() {
    let shell = shell_with_stands();
    let result = compared(&shell, "a.toml b.toml --command 'true && echo $FIGURE ops/s'");
    assert_eq!((&result["verdict"], &result["method"]), (&"slower".into(), &"paired".into()));
    assert_eq!(result["change_percent"].as_f64().unwrap().round(), -20.0);
    assert_eq!(result["turns"]["reason"], "a.toml does not say `slices = true`");
    let turns = shell.read("turns");
    assert!(turns.len() == 20 && ["a.b.b.a.", "b.a.a.b."].contains(&&turns[..8]), "{turns}");
    await_no_leftovers(&shell);

    assert_eq!(compared(&shell, "a.toml b.toml --command 'echo $FIGURE ms'")["verdict"], "faster");
    assert_eq!(compared(&shell, "a.toml a.toml --command 'echo $FIGURE'")["verdict"], "same");
    // The second run of each round has the better figure, whichever side it is.
    let noise = "--command 'echo $(( $(wc -c < turns) % 4 ))' --max-rounds 12";
    let result = compared(&shell, &format!("a.toml a.toml {noise}"));
    assert_eq!(result["verdict"], "cannot-tell");
    assert_eq!(result["new"]["runs"].as_array().unwrap().len(), 12);
}

#[test]
fn a_stand_is_taken_down_after_a_failure_or_a_signal() {
    let shell = shell_with_stands();
    let message = refusal(&shell, "a.toml a.toml --command 'echo my reason; exit 3'");
    assert!(
        message.contains("cannot measure a.toml") && message.contains("my reason"),
        "{message}"
    );
    assert_eq!(shell.read("turns"), "a.");

    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        shell.write("turns", "");
        let hang_in_round_2 =
            "[ $(wc -c < turns) -lt 5 ] || { echo $$ >> pids; printf ! >> turns; sleep 600; }";
        let mut compare = shell.start(&format!(
            "env TMPDIR=$PWD fastsock compare a.toml b.toml --command '{hang_in_round_2}'"
        ));
        wait_until("the second round hangs", || shell.read("turns").ends_with('!'));
        compare.pid().signal(signal);
        let Outcome { status, stdout, .. } = compare.outcome();
        await_no_leftovers(&shell);
        if signal == Signal::SIGINT {
            assert!(status.code() == Some(2) && stdout.contains("the rounds so far"), "{stdout}");
            assert!(shell.read("turns").ends_with("!."));
        }
    }
}

/// Each stand leaves a process in a session of its own, as a daemon does. Its id is in `a` or `b`.
fn shell_with_daemons() -> Shell {
    let shell = Shell::isolated();
    for (own, other) in [("a", "b"), ("b", "a")] {
        let setup = format!("setsid sleep 600 & echo $! | tee {own} >> pids");
        let keys = format!(
            "setup = '{setup}'\nteardown = 'grep State /proc/$(cat {own})/status >> states'"
        );
        shell.write(&format!("{own}.toml"), format!("{keys}\nclient = 'env OTHER={other}'"));
    }
    shell
}

const AWAIT_STOPPED_OTHER: &str = "until grep -q stopped /proc/$(cat $OTHER)/status; do :; done";

#[test]
fn in_slices_a_side_runs_while_the_other_is_stopped() {
    let shell = shell_with_daemons();
    // The shell counts how often it is continued, so each run spans some stops.
    let three_stops = "n=0; trap \"n=\\$((n + 1))\" CONT; until [ $n -ge 3 ]; do :; done";
    let command = format!("{AWAIT_STOPPED_OTHER}; {three_stops}; echo 100 ops/s");
    let result =
        compared(&shell, &format!("a.toml b.toml --slices --rounds 1 --command '{command}'"));
    assert_eq!(result["turns"]["kind"], "slices");
    for side in ["old", "new"] {
        // The rate is for the side's own time, which is less than all of it.
        assert!(result[side]["value"].as_f64().unwrap() > 100.0, "{result:#}");
    }
    let states = shell.read("states");
    assert!(states.lines().count() == 2 && !states.contains("stopped"), "{states}");
    await_no_leftovers(&shell);
}

#[test]
fn nothing_is_left_stopped_after_a_failure_or_a_signal() {
    let shell = shell_with_daemons();
    let one_fails = "[ $OTHER = b ] || { echo my reason; exit 3; }; sleep 600";
    let message = refusal(&shell, &format!("a.toml b.toml --slices --command '{one_fails}'"));
    assert!(
        message.contains("cannot measure b.toml") && message.contains("my reason"),
        "{message}"
    );
    await_no_leftovers(&shell);

    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        shell.write("pids", "");
        let hang = format!("{AWAIT_STOPPED_OTHER}; echo $$ >> pids; sleep 600");
        let mut compare = shell.start(&format!(
            "env TMPDIR=$PWD fastsock compare a.toml b.toml --slices --command '{hang}'"
        ));
        wait_until("both clients hang", || shell.read("pids").lines().count() == 4);
        compare.pid().signal(signal);
        assert!(!compare.outcome().status.success());
        await_no_leftovers(&shell);
    }
}
