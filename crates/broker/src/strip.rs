//! `strip_html`. Each page is parsed in a process of its own.
//!
//! A few kilobytes of hostile HTML can cost the parser gigabytes or hours, and it cannot be
//! interrupted. A process can be given a limit on its memory, and be killed when its caller leaves.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::{self, Resource, Rlimit, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::OwnedSemaphorePermit;

use crate::quota::Quota;
use crate::refusal::{Reason, ReasonExt, Refusal, unreachable};

/// With these, the broker's own program must call [`strip_standard_input`].
const ARGUMENTS: [&str; 2] = ["broker", "--strip-html"];
const MAX_ELEMENTS: usize = 50_000;
/// The process may have this much, and eight times the size of its page.
const BASE_MEMORY_BYTES: u64 = 64 << 20;
/// Other tenants' requests come first.
const NICENESS: i32 = 10;

/// The page without its active content, if that is at most `most` bytes.
pub async fn strip(page: String, quota: &Quota, most: usize) -> Result<String, Refusal> {
    if page.matches('<').count() - page.matches("</").count() > MAX_ELEMENTS {
        return Err(Reason::TooLarge.because(format!("the page has over {MAX_ELEMENTS} elements")));
    }
    let started = Worker::start(quota.page().await?);
    let (_worker, mut input, output) = started.map_err(|error| {
        unreachable(anyhow::anyhow!("cannot start the process that strips HTML: {error}"))
    })?;
    let exchange = async {
        input.write_all(page.as_bytes()).await?;
        drop((input, page));
        // The length comes first, so that a process which died cannot seem to have finished.
        let mut output = output;
        let length =
            usize::try_from(output.read_u64().await?).ok().filter(|length| *length <= most);
        let mut stripped = vec![0; length.ok_or(io::ErrorKind::FileTooLarge)?];
        output.read_exact(&mut stripped).await?;
        String::from_utf8(stripped).map_err(io::Error::other)
    };
    exchange.await.map_err(|_| Reason::TooLarge.because("the page is too complex to strip"))
}

/// A running process, which is killed on drop. It counts against its tenant until it has gone.
struct Worker(Option<(Child, OwnedSemaphorePermit)>);

impl Worker {
    fn start(permit: OwnedSemaphorePermit) -> io::Result<(Self, pipe::Sender, pipe::Receiver)> {
        let ((its_input, input), (output, its_output)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new("/proc/self/exe");
        command.args(ARGUMENTS).env_clear();
        let child = command.stdin(its_input).stdout(its_output).stderr(Stdio::null()).spawn()?;
        Ok((
            Self(Some((child, permit))),
            pipe::Sender::from_owned_fd(input.into())?,
            pipe::Receiver::from_owned_fd(output.into())?,
        ))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((mut child, permit)) = self.0.take() {
            // It may have ended already.
            let _ = child.kill();
            tokio::task::spawn_blocking(move || {
                let _permit = permit;
                child.wait()
            });
        }
    }
}

/// All that the process does: it reads a page, limits itself, and writes what is left of the page.
pub fn strip_standard_input() -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // A broker that is nicer already may not go back, and has no need to.
    let _ = process::setpriority_process(None, NICENESS);
    // Where a cgroup runs out of memory first, the kernel should take this and not the broker.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut page = String::new();
    io::stdin().read_to_string(&mut page)?;
    let memory = BASE_MEMORY_BYTES + 8 * page.len() as u64;
    for (resource, most) in [(Resource::Core, 0), (Resource::Data, memory)] {
        let most = Some(most.min(process::getrlimit(resource).current.unwrap_or(u64::MAX)));
        process::setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    let stripped = inert(&page);
    let mut output = io::stdout().lock();
    output.write_all(&(stripped.len() as u64).to_be_bytes())?;
    output.write_all(stripped.as_bytes())?;
    output.flush()
}

/// Without scripts, styles, frames, forms, handlers or comments. Images go too, since showing one
/// makes a request.
fn inert(html: &str) -> String {
    ammonia::Builder::default().rm_tags(["img"]).clean(html).to_string()
}
