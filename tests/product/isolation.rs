//! No program, crowd or stall hurts the others. `stack/sessions/tests` has more, in virtual time.

use fastsock_tests::{
    CLIENT, Daemon, Pid, Process, SERVER, Shell, Signal, Stand, number_after, wait_until,
};

use crate::{MIB, PYTHON, crowd, lab_with, preload, random_file, script};

fn scene(shell: &Shell, name: &str, number: usize) -> Process {
    shell.start(&format!("{} {name} {CLIENT} {number}", script(PYTHON, "hard_times.py")))
}

/// Checks that a scene's sockets were on the stack, which it does only inside one host.
fn assert_on_stack(stand: &Stand, mut scene: Process, sockets: u64) -> String {
    wait_until("its sockets are counted", || {
        assert!(!scene.has_ended(), "{:?}", scene.outcome());
        stand.daemon().total("apps", "on_stack") >= sockets
    });
    scene.finish()
}

fn shared_kib(shell: &Shell, pid: Pid) -> f64 {
    number_after("RssShmem:", &shell.run(&format!("cat /proc/{}/status", pid.0)))
}

#[test]
fn a_program_attaches_within_a_small_address_space() {
    let stand = Stand::lab();
    let _server = stand.server.serve("socat -u TCP-LISTEN:7000 OPEN:copy,creat", 7000);
    random_file(&stand.client, "original", 8 * MIB);
    stand
        .client
        .run(&format!("prlimit --as={} socat -u OPEN:original TCP:{SERVER}:7000", 48 * MIB));
    wait_until("it has all arrived", || stand.client.attempt("cmp original copy").status.success());
    stand.assert_carried(8 * MIB);
}

#[test]
fn an_application_has_more_than_a_thousand_children_with_epoll_instances() {
    let stand = Stand::lab();
    assert_on_stack(&stand, scene(&stand.client, "children", 1100), 100);
}

#[test]
fn thousands_of_listeners_all_accept() {
    let stand = Stand::lab();
    scene(&stand.client, "listeners", 3000).finish();
    wait_until("they are counted", || stand.daemon().show("session").len() > 1000);
}

#[test]
fn sleeping_threads_stay_asleep() {
    let stand = Stand::lab();
    assert_on_stack(&stand, scene(&stand.client, "sleepers", 700), 1400);
}

#[test]
fn a_request_wakes_few_of_the_threads_that_wait_for_it() {
    let stand = Stand::lab();
    let beside_kernel = stand.daemon().shell().with("fastsock run --");
    let wake_ups = assert_on_stack(&stand, scene(&beside_kernel, "herds", 200), 200);
    let wake_ups: Vec<u64> = wake_ups.lines().map(|line| line.parse().unwrap()).collect();
    assert!(wake_ups.len() == 4 && wake_ups.iter().all(|&count| count < 20), "{wake_ups:?}");
}

#[test]
fn a_stopped_daemon_holds_up_only_the_calls_that_need_it() {
    let stand = Stand::lab();
    let (daemon, mut program) =
        (stand.daemon().pid(), scene(&stand.client, "beside_stopped_daemon", 0));
    program.await_output("listening");
    daemon.signal(Signal::SIGSTOP);
    let mut command = stand.daemon().shell().start("fastsock show interface");
    program.pid().signal(Signal::SIGUSR1);
    program.await_output("interrupted\ntimed out");
    assert!(command.outcome().stderr.contains("has not answered"));
    daemon.signal(Signal::SIGCONT);
    program.pid().signal(Signal::SIGUSR1);
    let outcome = program.outcome();
    assert!(outcome.status.success() && outcome.stderr.contains("has not answered"), "{outcome:?}");
}

#[test]
fn the_watchdog_is_fed_while_the_daemon_runs() {
    let shell = Shell::isolated();
    let systemd = std::os::unix::net::UnixDatagram::bind(shell.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let service = "NOTIFY_SOCKET=$PWD/notify WATCHDOG_USEC=40000 WATCHDOG_PID=$$";
    let _daemon = shell.start(&format!("sh -c '{service} exec fastsock up --foreground'"));
    let (mut message, mut feeds) = ([0; 64], 0);
    wait_until("it has been fed again and again", || {
        feeds +=
            usize::from(systemd.recv(&mut message).is_ok() && message.starts_with(b"WATCHDOG=1"));
        feeds == 3
    });
}

#[test]
fn servers_that_start_before_the_daemon_join_it() {
    let shell = Shell::isolated();
    let early = shell.with(&format!("env FASTSOCK_HOST=b {}", preload()));
    let http = "http { access_log off; server { listen 80; return 200 hello; } }";
    shell.write(
        "early.conf",
        format!("daemon off; pid early.pid; worker_processes 2; events {{}} {http}"),
    );
    let udp =
        "s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 7001)); print('bound', flush=True)";
    let udp = format!("import socket; {udp}; [s.sendto(*s.recvfrom(9)) for _ in range(9)]");
    let tcp = "s = socket.create_server(('', 7002)); print('bound', flush=True)";
    let tcp = format!("import socket; {tcp}; [s.accept()[0].send(b'hello') for _ in range(9)]");
    let _nginx = early.start("nginx -p . -c early.conf -e stderr");
    let mut others = [udp, tcp].map(|code| early.start(&format!("{PYTHON} -c \"{code}\"")));
    others.iter_mut().for_each(|server| server.await_output("bound"));
    let assert_served = |client: &Shell, address: &str| {
        assert_eq!(client.run(&format!("curl -sS http://{address}/")), "hello");
        for (to, request) in [("udp/$0/7001", "printf hello >&3;"), ("tcp/$0/7002", "")] {
            let talk = format!("bash -c 'exec 3<>/dev/{to}; {request} head -c 5 <&3' {address}");
            assert_eq!(client.run(&talk), "hello");
        }
    };
    wait_until("nginx listens", || shell.attempt("curl -s http://127.0.0.1/").status.success());
    assert_served(&shell, "127.0.0.1");

    let stand = Stand::on(&Daemon::lab(&shell));
    wait_until("they have joined", || {
        [80, 7001, 7002].iter().all(|&it| stand.server.listens_on(it))
    });
    let is_both_workers = |app: &serde_json::Value| app["pids"].as_array().unwrap().len() == 2;
    wait_until("nginx is one application", || {
        stand.daemon().show("apps").iter().any(is_both_workers)
    });
    assert_served(&stand.client, SERVER);
    assert_served(&shell, "127.0.0.1");
    stand.assert_carried(15);
}

#[test]
fn a_blocking_accept_sleeps_through_a_long_absence_of_the_daemon() {
    let stand = Stand::lab();
    let code = "import socket; socket.create_server(('', 7000)).accept()[0].send(b'hello')";
    let mut server = stand.server.serve(&format!("{PYTHON} -c \"{code}\""), 7000);
    stand.daemon().pid().signal(Signal::SIGKILL);
    // It looks for a daemon ten times a second.
    let before = server.pid().sleeps();
    wait_until("twelve seconds have passed", || {
        server.has_ended() || server.pid().sleeps() > before + 120
    });
    Daemon::lab(stand.daemon().shell());
    wait_until("it listens again", || stand.server.listens_on(7000));
    assert_eq!(stand.client.run(&format!("socat -u TCP:{SERVER}:7000 -")), "hello");
}

#[test]
fn a_dead_daemons_memory_goes_back_but_for_unread_data() {
    let stand = Stand::lab();
    let (shell, mut program) = (stand.daemon().shell(), scene(&stand.client, "busy_moment", 100));
    program.await_output("full");
    assert!(shared_kib(shell, program.pid()) > 40_000.0);
    let daemon = stand.daemon().pid();
    daemon.signal(Signal::SIGKILL);
    wait_until("it has died", || !daemon.is_alive());
    crowd::pass(&mut program, "full");
    program.await_output("closed");
    assert!(shared_kib(shell, program.pid()) < 3000.0);
    crowd::pass(&mut program, "closed");
    program.finish();
}

#[test]
fn a_storm_of_stopped_and_killed_workers_leaves_nothing_behind() {
    for (seed, memory) in [(1, "2G"), (2, "8M")] {
        let stand = lab_with(&format!("limits.application_memory = '{memory}'"));
        let (daemon, mut program) = (stand.daemon(), scene(&stand.client, "storm", seed));
        program.await_output("calm");
        let descriptors = daemon.pid().open_files();
        crowd::pass(&mut program, "calm");
        program.await_output("over");
        assert!(daemon.total("apps", "on_stack") > 400);
        wait_until("only the listener is left", || daemon.total("apps", "sessions") == 1);
        wait_until("the memory is back", || daemon.total("apps", "buffer_bytes") <= MIB / 2);
        wait_until("the descriptors are back", || daemon.pid().open_files() <= descriptors);
        crowd::pass(&mut program, "over");
        program.finish();
    }
}

#[test]
fn either_side_may_be_in_a_pid_namespace() {
    let shell = Shell::isolated();
    let container = shell.with("unshare --pid --fork --kill-child");
    let _daemon = container.start("fastsock up --foreground");
    wait_until("it is up", || shell.attempt("fastsock show interface").status.success());
    let _server = shell.start("fastsock run --strict --host b -- socat TCP-LISTEN:7000,fork PIPE");
    wait_until("it listens", || container.run("fastsock show session").contains("LISTEN"));
    let talk = format!("bash -c 'exec 3<>/dev/tcp/{SERVER}/7000; printf hello >&3; head -c 5 <&3'");
    for client in [&shell, &container] {
        assert_eq!(client.run(&format!("fastsock run --strict -- {talk}")), "hello");
    }
    shell.run("fastsock down");
}

#[test]
fn a_child_past_a_limit_is_counted_and_logged() {
    let stand = lab_with("limits.control_connections = 20");
    assert!(!scene(&stand.client, "children", 30).outcome().status.success());
    assert!(stand.daemon().counter("app_control_connections_exhausted") > 0);
    assert!(
        stand
            .daemon()
            .shell()
            .run("cat $FASTSOCK_DIR/daemon.log")
            .contains("limits.control_connections")
    );
}
