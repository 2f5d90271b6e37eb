//! Debian's Squid on the lab's host, as a real broker.
//!
//! It allows every request and caches nothing. So whatever is stopped was stopped by `enforcer`,
//! and whatever is fetched came from its origin.

use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::address::LOOPBACK_V4;
use crate::tools::{libraries, packaged};
use crate::wait::poll_until_timeout;
use crate::{Lab, eventually};

/// A running Squid. It stops on drop.
pub struct Squid {
    process: Child,
    stderr: PathBuf,
}

impl Squid {
    /// Where it listens. Each lab has a loopback of its own, so the port is free.
    pub const ADDRESS: SocketAddr = SocketAddr::new(LOOPBACK_V4, 3128);

    /// Starts Squid unconfined and without DNS.
    pub fn start(lab: &Lab) -> Self {
        Self::start_with(lab, None, |program| lab.command(program))
    }

    /// Starts Squid through `launch`, which wraps a program in a command, as does
    /// [`crate::Run::command`]. It asks `resolver` for names, on port 53.
    pub fn start_with(
        lab: &Lab,
        resolver: Option<IpAddr>,
        launch: impl FnOnce(&str) -> Command,
    ) -> Self {
        // Its shared memory is named after this, and all labs see one `/dev/shm`.
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let name = format!("lab{}n{}", process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let configuration = lab.write(&format!("{name}.conf"), configuration(resolver));
        let stderr = configuration.with_extension("stderr");

        // Through `env`, so that the libraries apply to Squid and not to what launches it.
        let process = launch("env")
            .arg(format!("LD_LIBRARY_PATH={}", libraries()))
            .arg(packaged("usr/sbin/squid"))
            .args(["-N", "-d0", "-n", &name, "-f"])
            .arg(configuration)
            .stdin(Stdio::null())
            .stderr(File::create(&stderr).expect("create Squid's log"))
            .spawn()
            .expect("start Squid");
        let mut squid = Self { process, stderr };
        eventually("Squid to listen", || {
            if let Some(status) = squid.process.try_wait().expect("poll Squid") {
                panic!("Squid ended early, {status}:\n{}", squid.stderr());
            }
            TcpStream::connect(Self::ADDRESS).ok()
        });
        squid
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Waits until Squid's cached names have expired. It keeps each for at least a second.
    pub fn wait_for_dns_cache_to_expire(&self) {
        thread::sleep(Duration::from_millis(1100));
    }

    /// The standard error of Squid and its launcher so far.
    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).expect("read Squid's log")
    }
}

impl Drop for Squid {
    fn drop(&mut self) {
        let pid = Pid::from_raw(self.process.id().cast_signed());
        // A reaped process's id may have been reused. SIGKILL would leave its shared memory behind.
        if matches!(self.process.try_wait(), Ok(None))
            && kill(pid, Signal::SIGTERM).is_ok()
            && poll_until_timeout(|| self.process.try_wait().transpose()).is_none()
        {
            eprintln!("Squid did not stop, and will end with the lab");
        }
    }
}

/// Squid insists that each path exists, even that of a helper which it will never start.
fn configuration(resolver: Option<IpAddr>) -> String {
    format!(
        "http_port {address}
         http_access allow all
         dns_nameservers {resolver}
         negative_dns_ttl 1 second
         positive_dns_ttl 1 second
         hosts_file none
         visible_hostname broker
         cache deny all
         cache_mem 0 MB
         cache_effective_user nobody
         max_filedescriptors 1024
         shutdown_lifetime 0 seconds
         pinger_enable off
         pid_filename none
         netdb_filename none
         access_log none
         cache_log /dev/null
         mime_table /dev/null
         icon_directory /
         unlinkd_program /bin/false
         logfile_daemon /bin/false
         error_directory {errors}\n",
        address = Squid::ADDRESS,
        // Given no resolver, Squid would take the machine's own from `resolv.conf`.
        resolver = resolver.unwrap_or(LOOPBACK_V4),
        errors = packaged("usr/share/squid-langpack/templates").display(),
    )
}
