//! Exit status, signals and terminals behave as if `run` were not there.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use enforcer_tests::{Lab, eventually, succeed, tool};
use nix::pty::openpty;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::run::{
    Dialogue, TAKE_TERMINAL, after_python, outcome, python, shell, unconfined_python,
};

/// Prints its pid, then the name and origin of each signal, lowest number first.
const REPORTER: &str = "
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.getpid())
for _ in range(8):
    info = signal.sigwaitinfo(wanted)
    print(signal.Signals(info.si_signo).name, 'terminal' if info.si_code > 0 else 'kill')
";

/// Starts `command` as the leader of a session on a new terminal, and gives its keyboard.
fn on_terminal(lab: &Lab, command: &Command) -> (Dialogue, File) {
    let pty = openpty(None, None).expect("open a terminal");
    (
        Dialogue::with_input(after_python(lab, TAKE_TERMINAL, command).stdin(pty.slave)),
        pty.master.into(),
    )
}

fn await_stopped(pid: u32, stopped: bool) {
    eventually("a process to stop or continue", || {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("a live process");
        (status.contains("State:\tT") == stopped).then_some(())
    });
}

#[test]
#[ignore = "needs root"]
fn the_exit_code_is_the_commands() {
    let lab = Lab::new();
    for code in [0, 1, 42, 255] {
        let ended = outcome(&mut shell(&lab.run(), &format!("exit {code}")));
        assert_eq!(ended, (Some(code), String::new()));
    }
}

#[test]
#[ignore = "needs root"]
fn a_command_that_never_starts_gives_125_126_or_127() {
    let lab = Lab::new();
    let script = lab.write("bin/script", "exit 3");
    let closed = lab.write("closed/other", "").with_file_name("");
    fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
    let path = format!("{}:{}", closed.display(), script.with_file_name("").display());
    let code = |program: &str| outcome(lab.run().command(program).env("PATH", &path)).0;

    assert_eq!(code("missing"), Some(127));
    assert_eq!(code("/missing"), Some(127));
    assert_eq!(code("script"), Some(126));
    assert_eq!(code("bin/script"), Some(126));
    assert_eq!(outcome(lab.run().command("true").stdin(File::open("/").unwrap())).0, Some(125));
    assert_eq!(lab.run_cgroups(), []);

    fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
    assert_eq!(code("script"), Some(3));
}

#[test]
#[ignore = "needs root"]
fn run_dies_of_the_commands_signal_after_cleaning_up() {
    let lab = Lab::new();
    for signal in [libc::SIGINT, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, libc::SIGRTMAX()] {
        let status =
            shell(&lab.run(), &format!("ulimit -c 0; kill -{signal} $$")).status().unwrap();
        assert_eq!((status.signal(), status.core_dumped()), (Some(signal), false));
        assert_eq!(lab.run_cgroups(), []);
    }
}

#[test]
#[ignore = "needs root"]
fn signals_sent_to_run_reach_the_command() {
    let lab = Lab::new();
    let mut run = Dialogue::start(&mut python(&lab.run(), REPORTER));
    run.hear();
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGUSR1] {
        run.signal(signal);
        assert_eq!(run.hear(), format!("{signal} kill"));
    }
    run.signal(Signal::SIGUSR2);
    assert_eq!(run.status().signal(), Some(libc::SIGUSR2));
}

#[test]
#[ignore = "needs root"]
fn the_command_starts_with_the_callers_mask_and_ignored_signals() {
    let lab = Lab::new();
    let arguments = ["-E", "^Sig(Blk|Ign)", "/proc/self/status"];
    for caller in [
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL)",
        "for s in signal.SIGPIPE, signal.SIGCHLD, signal.SIGHUP: signal.signal(s, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})",
    ] {
        let state = |command: &mut Command| {
            succeed(&mut after_python(&lab, caller, command.args(arguments)))
        };
        let control = state(&mut lab.command(tool("grep", "grep")));
        assert_eq!(state(&mut lab.run().command("grep")), control);
    }
}

#[test]
#[ignore = "needs root"]
fn ctrl_c_arrives_once() {
    let lab = Lab::new();
    let (mut run, mut keyboard) = on_terminal(&lab, &python(&lab.run(), REPORTER));
    run.hear();

    // Held still, or a second SIGINT could merge with the first and go unseen.
    run.signal(Signal::SIGSTOP);
    await_stopped(run.process.id(), true);
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(run.hear(), "SIGINT terminal");
    run.signal(Signal::SIGCONT);
    run.signal(Signal::SIGTERM);
    assert_eq!(run.hear(), "SIGTERM kill");
}

#[test]
#[ignore = "needs root"]
fn ctrl_c_follows_a_command_into_its_own_process_group() {
    let lab = Lab::new();
    let script = format!("os.setpgid(0, 0){REPORTER}");
    let (mut run, mut keyboard) = on_terminal(&lab, &python(&lab.run(), &script));
    run.hear();
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(run.hear(), "SIGINT kill");
}

#[test]
#[ignore = "needs root"]
fn the_command_cannot_type_into_its_terminal() {
    let lab = Lab::new();
    // The kernel ignores the upper half of the request. With no argument, nothing is typed.
    let script = format!(
        "for request in {0}, {0} | 1 << 32, {1}: attempt(syscall, {2}, 0, request, 0)",
        libc::TIOCSTI,
        libc::TIOCLINUX,
        libc::SYS_ioctl
    );
    let answers = |command: Command| {
        let (mut dialogue, _keyboard) = on_terminal(&lab, &command);
        [(); 3].map(|()| dialogue.hear())
    };
    assert_eq!(answers(python(&lab.run(), &script)), ["EPERM"; 3]);
    assert_eq!(answers(unconfined_python(&lab, &script)), ["EFAULT", "EFAULT", "ENOTTY"]);
}

#[test]
#[ignore = "needs root"]
fn run_stops_and_continues_with_the_command() {
    let lab = Lab::new();
    let mut run = Dialogue::start(python(&lab.run(), REPORTER).process_group(0));
    let command: u32 = run.hear().parse().unwrap();
    let both = [run.process.id(), command];

    // Whichever of the two is told to stop or to continue, the other follows.
    for target in both.map(|pid| Pid::from_raw(pid.cast_signed())) {
        for (signal, stopped) in [(Signal::SIGTSTP, true), (Signal::SIGCONT, false)] {
            kill(target, signal).unwrap();
            both.into_iter().for_each(|pid| await_stopped(pid, stopped));
        }
        run.signal(Signal::SIGUSR1);
        assert_eq!(run.hear(), "SIGUSR1 kill");
    }
}
