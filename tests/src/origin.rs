//! A web server for real clients, which serves files and remembers all that reached it.
//!
//! Like a listener, it shows that nothing arrived by making a control connection after the attempts.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Read;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Child;

use crate::{Certificate, Lab, STEP_TIMEOUT, tool};

/// What reached an [`Origin`].
#[derive(Debug, Default, Eq, PartialEq)]
pub struct Visits {
    /// Every connection, with or without a request on it.
    pub connections: usize,
    /// The method and path of each request.
    pub requests: Vec<String>,
}

/// A web server outside all enforcement: on the lab's host if its address is a loopback one, and
/// otherwise on the lab's internet. It stops on drop.
pub struct Origin {
    address: SocketAddr,
    certificate: Option<PathBuf>,
    log: PathBuf,
    controls: Cell<usize>,
    server: Child,
}

impl Origin {
    pub fn http(lab: &Lab, address: SocketAddr, files: &Path) -> Self {
        Self::start(lab, address, files, None)
    }

    /// Serves with a new self-signed certificate for its address and for `site.test`.
    pub fn https(lab: &Lab, address: SocketAddr, files: &Path) -> Self {
        let Certificate { path: certificate, key } = Certificate::new(lab, address.ip());
        Self::start(lab, address, files, Some([certificate, key]))
    }

    fn start(lab: &Lab, address: SocketAddr, files: &Path, identity: Option<[PathBuf; 2]>) -> Self {
        let bind = || TcpListener::bind(address).expect("bind a web server");
        let socket = if address.ip().is_loopback() {
            bind()
        } else {
            lab.add_remote_address(address.ip());
            lab.on_internet(bind)
        };
        let address = socket.local_addr().expect("a bound socket");
        let log = lab.directory().join(lab.unique("origin.log"));
        let server = lab
            .command(tool("python3", "python3"))
            .args(["-I", "-c", include_str!("origin.py")])
            .arg(files)
            .args(identity.iter().flatten())
            .stdin(OwnedFd::from(socket))
            .stdout(File::create(&log).expect("create the web server's log"))
            .spawn()
            .expect("start a web server");
        let certificate = identity.map(|[certificate, _]| certificate);
        let origin = Self { address, certificate, log, controls: Cell::new(0), server };
        origin.control();
        origin
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of its top directory, without a closing slash or a default port.
    pub fn url(&self) -> String {
        let (scheme, port) = if self.certificate.is_some() { ("https", 443) } else { ("http", 80) };
        let address = self.address.to_string();
        format!("{scheme}://{}", address.strip_suffix(&format!(":{port}")).unwrap_or(&address))
    }

    /// What a client must trust, if this serves HTTPS.
    pub fn certificate(&self) -> Option<&Path> {
        self.certificate.as_deref()
    }

    /// Everything that has arrived so far. It panics unless a control gets through.
    pub fn visits(&self) -> Visits {
        self.control();
        let log = fs::read_to_string(&self.log).expect("read the web server's log");
        let connections = log.lines().filter(|line| *line == "connection").count();
        let requests = log.lines().filter_map(|line| line.strip_prefix("request "));
        Visits {
            connections: connections - self.controls.get(),
            requests: requests.map(str::to_owned).collect(),
        }
    }

    /// The server closes this connection only after logging it and every earlier one.
    fn control(&self) {
        let delivered =
            TcpStream::connect_timeout(&self.address, STEP_TIMEOUT).and_then(|mut stream| {
                stream.set_read_timeout(Some(STEP_TIMEOUT))?;
                stream.shutdown(Shutdown::Write)?;
                stream.read_to_end(&mut Vec::new())
            });
        delivered.expect("deliver the control to the web server");
        self.controls.set(self.controls.get() + 1);
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        if let Err(error) = self.server.kill().and_then(|()| self.server.wait()) {
            eprintln!("could not stop the web server: {error}");
        }
    }
}
