//! A real server on the lab's internet, whose own log says what reached it.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::thread;

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::{Certificate, eventually};

use super::Scene;

/// It stops on drop, and the lab ends any children that it leaves.
pub struct Server {
    process: Child,
    log: PathBuf,
}

impl Server {
    /// Runs the command line `server`, and returns once that listens on `address`.
    pub fn start(scene: &Scene, address: SocketAddr, server: &str) -> Self {
        scene.lab.add_remote_address(address.ip());
        let log = scene.lab.write(&format!("{address}.log"), "");
        let output = File::options().append(true).open(&log).expect("open the server's log");
        let mut command = scene.command(&format!("exec {server} 2>&1"));
        command.stdin(Stdio::null()).stdout(output);
        let process = scene.lab.on_internet(|| command.spawn()).expect("start a server");
        let mut server = Self { process, log };
        eventually("the server to listen", || {
            assert_eq!(server.process.try_wait().unwrap(), None, "the server has ended");
            TcpStream::connect(address).ok()
        });
        server
    }

    /// Runs a Python program as `site.test`. Its arguments are the port and, on port 443, a
    /// certificate that the client trusts and its key.
    pub fn python(scene: &mut Scene, source: &str, port: u16) -> Self {
        scene.use_python_libraries();
        let mut server =
            format!("python3 {} {port}", scene.lab.write("server.py", source).display());
        if port == 443 {
            let Certificate { path, key } = Certificate::new(&scene.lab, PUBLIC_V4);
            server += &format!(" {} {}", path.display(), key.display());
            scene.trust(&path);
        }
        Self::start(scene, (PUBLIC_V4, port).into(), &server)
    }

    /// Waits until the server has printed `words`.
    #[track_caller]
    pub fn assert_logged(&self, words: &str) {
        eventually(&format!("the server to log `{words}`"), || {
            self.log().contains(words).then_some(())
        });
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("could not stop the server: {error}");
        }
        if thread::panicking() {
            eprintln!("the server said:\n{}", self.log());
        }
    }
}
