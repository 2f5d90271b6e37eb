//! The command gets no socket that the hooks would not judge: by inheritance, by family, or
//! through io_uring.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;

use enforcer_tests::wire::Request;
use enforcer_tests::{EPERM, Lab, Probe, Protocol::Tcp, address, succeed};

use crate::support::run::{after_python, python, shell, unconfined_python};

#[test]
#[ignore = "needs root"]
fn an_inherited_socket_is_closed_and_a_pipe_is_kept() {
    let lab = Lab::new();
    let site = lab.remote(address::PUBLIC_V4);
    let caller =
        "s = socket.socket(type=socket.SOCK_DGRAM); os.dup2(s.fileno(), 20); os.dup2(1, 21)";
    let script = format!(
        "attempt(lambda: socket.socket(fileno=20).sendto(b'leak', ('{}', {})))
os.write(21, b'kept')",
        site.address().ip(),
        site.address().port()
    );

    let confined = succeed(&mut after_python(&lab, caller, &python(&lab.run(), &script)));
    assert_eq!(confined, "EBADF\nkept");
    assert!(site.received().is_empty());

    succeed(&mut after_python(&lab, caller, &unconfined_python(&lab, &script)));
    assert_eq!(site.received().udp, ["leak"]);
}

#[test]
#[ignore = "needs root"]
fn a_socket_as_stdio_reaches_the_command_as_a_pipe() {
    let lab = Lab::new();
    let peer = lab.remote(address::PUBLIC_V4);
    let script = "test -S /dev/stdout && echo socket || echo pipe >/dev/stdout";
    let connection = || OwnedFd::from(TcpStream::connect(peer.address()).unwrap());
    // Held open, so that the peer's echo does not reset the connection.
    let connections = [connection(), connection()];

    succeed(shell(&lab.run(), script).stdout(connections[0].try_clone().unwrap()));
    succeed(lab.command("sh").args(["-c", script]).stdout(connections[1].try_clone().unwrap()));
    assert_eq!(peer.received().tcp, ["pipe\n", "socket\n"]);
}

#[test]
#[ignore = "needs root"]
fn relayed_stdio_arrives_whole_and_in_order() {
    let lab = Lab::new();
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let end = || OwnedFd::from(theirs.try_clone().unwrap());
    // The `sleep` still holds the pipe when the command ends.
    let mut process = shell(&lab.run(), "cat; echo err >&2; echo out; sleep 1000 &")
        .stdin(end())
        .stdout(end())
        .stderr(end())
        .spawn()
        .unwrap();
    drop(theirs);

    let input: String = (0..300_000).map(|number| format!("{number}\n")).collect();
    let (mut sender, mut output) = (ours.try_clone().unwrap(), String::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            sender.write_all(input.as_bytes()).unwrap();
            sender.shutdown(Shutdown::Write).unwrap();
        });
        ours.read_to_string(&mut output).unwrap();
    });
    assert!(process.wait().unwrap().success());
    assert_eq!(output.strip_prefix(&input), Some("err\nout\n"));
}

#[test]
#[ignore = "needs root"]
fn only_unix_ip_and_netlink_sockets_can_be_made() {
    let lab = Lab::new();
    let mut agent = lab.run().start();
    let usable = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

    // Without the filter, a family that the kernel lacks would be EAFNOSUPPORT.
    for domain in 0..64 {
        let made =
            agent.ask::<usize>(Request::Open { domain, kind: libc::SOCK_DGRAM, protocol: 0 });
        let expected = if usable.contains(&domain) { Ok(()) } else { Err(EPERM) };
        assert_eq!(made.map(drop), expected, "family {domain}");
    }
    let pairs = "attempt(socket.socketpair)\nattempt(socket.socketpair, socket.AF_TIPC)";
    assert_eq!(succeed(&mut python(&lab.run(), pairs)), "ok\nEPERM\n");
}

#[test]
#[ignore = "needs root"]
fn io_uring_is_refused_even_towards_the_broker() {
    let lab = Lab::new();
    let broker = lab.local(address::LOOPBACK_V4);
    let by_ring = |probe: &mut Probe| {
        let socket = probe.socket(Tcp, broker.address());
        probe.ask::<()>(Request::ConnectByRing(socket, broker.address()))
    };

    assert_eq!(by_ring(&mut lab.run().broker(broker.address()).start()), Err(EPERM));
    assert!(broker.received().is_empty());
    assert_eq!(by_ring(&mut lab.probe_in(&lab.launcher())), Ok(()));
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs root"]
fn the_x32_numbers_are_refused_too() {
    let lab = Lab::new();
    // socket, socketpair, io_uring's three and ioctl(TIOCSTI), none with usable arguments.
    let script = "for call in 41, 53, 425, 426, 427, 514:
    attempt(syscall, 0x40000000 | call, -1, 0x5412, 0, 0)";
    assert_eq!(succeed(&mut python(&lab.run(), script)), "EPERM\n".repeat(6));
    assert!(!succeed(&mut unconfined_python(&lab, script)).starts_with("EPERM"));
}
