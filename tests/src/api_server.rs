//! A stand-in for a Kubernetes API server, on the lab's loopback. It lists fixed objects, and its
//! watches stay silent.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};

use crate::Lab;

/// It answers until it is dropped.
pub struct ApiServer {
    /// For `KUBECONFIG`.
    pub config: PathBuf,
    port: u16,
    stopped: Arc<AtomicBool>,
}

impl Lab {
    /// `objects` pairs each resource, such as `pods`, with one of its items.
    pub fn api_server(&self, objects: Vec<(&'static str, Value)>) -> ApiServer {
        let listener = TcpListener::bind("127.0.0.1:0").expect("bind a socket");
        let port = listener.local_addr().expect("a bound socket").port();
        let config = json!({
            "clusters": [{ "name": "lab", "cluster": { "server": format!("http://127.0.0.1:{port}") } }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab" } }],
            "current-context": "lab",
        });
        let stopped = Arc::new(AtomicBool::new(false));
        let is_stopped = Arc::clone(&stopped);
        thread::spawn(move || {
            let callers = listener.incoming().flatten().take_while(|_| !is_stopped.load(Relaxed));
            // Collecting the watches' connections keeps them open until the server stops.
            callers.filter_map(|stream| answer(stream, &objects)).collect::<Vec<_>>()
        });
        ApiServer { config: self.write("kubeconfig", config.to_string()), port, stopped }
    }
}

/// Answers one request. Returns the connection if it is a watch, which must stay open.
fn answer(mut stream: TcpStream, objects: &[(&str, Value)]) -> Option<TcpStream> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let target = head.first()?.split(' ').nth(1)?;
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n").ok()?;
    if target.contains("watch=true") {
        return Some(stream);
    }
    let resource = target.split('?').next()?.rsplit('/').next()?;
    let items: Vec<_> =
        objects.iter().filter(|object| object.0 == resource).map(|object| &object.1).collect();
    let list = json!({ "metadata": { "resourceVersion": "1" }, "items": items });
    stream.write_all(list.to_string().as_bytes()).ok().and(None)
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        self.stopped.store(true, Relaxed);
        // This wakes the server's thread.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
