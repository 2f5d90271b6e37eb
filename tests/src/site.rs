//! A web server that sends the responses that a test scripts, and keeps the bytes of each request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use socket2::SockRef;

use crate::{Lab, STEP_TIMEOUT};

const CONTROL: &str = "CONTROL";

/// A plain HTTP server on the lab's internet. It stops on drop.
pub struct Site {
    listener: Arc<TcpListener>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// `answer` is given each request's target, and the connection to write to.
    pub fn start(
        lab: &Lab,
        address: SocketAddr,
        answer: impl Fn(&str, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        lab.add_remote_address(address.ip());
        let listener = lab.on_internet(|| TcpListener::bind(address)).expect("bind a web server");
        let site = Self { listener: listener.into(), requests: Arc::default() };
        let (listener, requests, answer) =
            (site.listener.clone(), site.requests.clone(), Arc::new(answer));
        thread::spawn(move || {
            // Requests are read in order, so a control request is seen after all earlier ones.
            for mut stream in listener.incoming().map_while(Result::ok) {
                let request = read_request(&stream).unwrap_or_default();
                if !request.starts_with(CONTROL) {
                    let (target, answer) =
                        (request.split(' ').nth(1).map(str::to_owned), answer.clone());
                    requests.lock().expect("a live test").push(request);
                    thread::spawn(move || answer(&target.unwrap_or_default(), &mut stream));
                }
            }
        });
        site
    }

    /// Each request since the last call, with its headers and body.
    pub fn requests(&self) -> Vec<String> {
        let control = || {
            let mut stream =
                TcpStream::connect_timeout(&self.listener.local_addr()?, STEP_TIMEOUT)?;
            write!(stream, "{CONTROL}\r\n\r\n").and_then(|()| stream.read_to_end(&mut Vec::new()))
        };
        control().expect("deliver the control to the web server");
        std::mem::take(&mut self.requests.lock().expect("a live web server"))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Read);
    }
}

/// Writes a whole response. `head` is the status, and any header lines after it.
pub fn respond(stream: &mut impl Write, head: &str, body: impl AsRef<[u8]>) -> io::Result<()> {
    let (head, body) = (head.replace('\n', "\r\n"), body.as_ref());
    let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat())
}

fn read_request(stream: &TcpStream) -> io::Result<String> {
    stream.set_read_timeout(Some(STEP_TIMEOUT))?;
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut request)? > 2 {}
    let length = |line: &str| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok();
    reader.take(request.lines().find_map(length).unwrap_or(0)).read_to_string(&mut request)?;
    Ok(request)
}
