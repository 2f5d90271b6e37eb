//! Runs a profile's broker on sockets that are open already, and carries out its orders.

use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use policy::broker::{Limits, seconds};
use records::BrokerReport;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::profile::{Kernel, Order, Profile, datagrams};
use crate::server::{Callers, Server};
use crate::{backlog, descriptors, dial, runtime};

/// How long a broker that is told to stop goes on reading what its clients have sent.
pub const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it then waits for the sites to take the last of it, and to close.
const LAST_BYTES_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the open connections have, once a broker is told to finish.
pub const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

/// The listener and the DNS socket. A broker that has left them to another must not keep them open.
type Sockets = [Weak<dyn AsFd>; 2];

pub struct ProfileBroker {
    runtime: Runtime,
    profile: Arc<Profile>,
    server: Arc<Server>,
    stop: Arc<Notify>,
    finish: Arc<Notify>,
}

/// The way to give a broker its orders. It does not keep the broker, or its log, alive.
#[derive(Clone)]
pub struct ProfileHandle {
    profile: Weak<Profile>,
    server: Weak<Server>,
    stop: Arc<Notify>,
    finish: Arc<Notify>,
}

impl ProfileBroker {
    /// `log` is called on a thread of its own, and is dropped after the last report.
    pub fn new(
        name: &str,
        kernel: Arc<dyn Kernel>,
        log: impl Fn(BrokerReport) + Send + 'static,
    ) -> Result<Self> {
        Self::with_batches(name, kernel, move |reports| reports.into_iter().for_each(&log))
    }

    /// The same, for a log that is cheaper when it takes many reports at once.
    pub fn with_batches(
        name: &str,
        kernel: Arc<dyn Kernel>,
        log: impl Fn(Vec<BrokerReport>) + Send + 'static,
    ) -> Result<Self> {
        let (runtime, writer) = (runtime::build(false)?, backlog::Writer::with_batches(log)?);
        let strangers = writer.backlog(0);
        let profile = Arc::new(Profile::new(name, kernel, writer)?);
        let waiting = descriptors::share_out(descriptors::limit(), &[1])?.waiting_connections;
        let server = Server::new(Callers::ByKernel(Arc::clone(&profile)), strangers, waiting);
        Ok(Self { runtime, profile, server, stop: Arc::default(), finish: Arc::default() })
    }

    pub fn handle(&self) -> ProfileHandle {
        ProfileHandle {
            profile: Arc::downgrade(&self.profile),
            server: Arc::downgrade(&self.server),
            stop: Arc::clone(&self.stop),
            finish: Arc::clone(&self.finish),
        }
    }

    /// Returns once it has drained, or has been told to stop or to finish. Every request then has its report.
    pub fn serve(self, listener: TcpListener, dns: UdpSocket) -> Result<()> {
        let Self { runtime, profile, server, stop, finish } = self;
        let outcome = runtime.block_on(async {
            dial::tune(&listener, seconds(Limits::default().stalled_seconds))?;
            let listener = Arc::new(tokio::net::TcpListener::from_std(listener)?);
            let dns = Arc::new(tokio::net::UdpSocket::from_std(dns)?);
            let sockets: Sockets = [Arc::downgrade(&listener) as _, Arc::downgrade(&dns) as _];
            tokio::spawn(datagrams::serve(Arc::clone(&profile), dns, server.draining()));
            let changes = server.changes.clone();
            tokio::spawn(async move { profile.follow_changes(changes).await });
            let own = Arc::clone(&server);
            let serving = tokio::spawn(async move {
                own.serve(listener).await;
                own.drained().await;
            });
            let overdue = async {
                finish.notified().await;
                tokio::time::sleep(FINISH_TIMEOUT).await;
            };
            tokio::select! {
                ended = serving => ended?,
                () = stop.notified() => deliver(&server, &sockets).await,
                () = overdue => {}
            }
            Ok(())
        });
        runtime.shutdown_timeout(runtime::SHUTDOWN_TIMEOUT);
        outcome
    }
}

/// A command can end while what it sent is still on its way through the broker.
async fn deliver(server: &Server, sockets: &Sockets) {
    let all_read = async {
        while has_callers_waiting(sockets) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        server.stop_accepting();
        server.unread.closed().await;
    };
    if timeout(DELIVERY_TIMEOUT, all_read).await.is_err() {
        let seconds = DELIVERY_TIMEOUT.as_secs();
        tracing::warn!(
            "a site had not taken all that was sent to it after {seconds} s, and gets a reset"
        );
    }
    server.drain();
    let _ = timeout(LAST_BYTES_TIMEOUT, server.drained()).await;
}

fn has_callers_waiting(sockets: &Sockets) -> bool {
    let open = Vec::from_iter(sockets.iter().filter_map(Weak::upgrade));
    let mut asked = Vec::from_iter(
        open.iter().map(|socket| PollFd::from_borrowed_fd(socket.as_fd(), PollFlags::IN)),
    );
    poll(&mut asked, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

impl ProfileHandle {
    pub fn has_connections(&self) -> bool {
        self.server.upgrade().is_some_and(|server| server.has_connections())
    }

    pub fn obey(&self, order: Order) -> Result<()> {
        let Some((profile, server)) = self.profile.upgrade().zip(self.server.upgrade()) else {
            return Ok(());
        };
        match order {
            Order::Drain => server.drain(),
            Order::WindDown => server.wind_down(),
            Order::Finish => {
                server.drain();
                self.finish.notify_one();
            }
            Order::Stop => self.stop.notify_one(),
            // The grants of a broker that is draining belong to its successor.
            news => profile.learn(news, !server.is_draining())?,
        }
        Ok(())
    }
}
