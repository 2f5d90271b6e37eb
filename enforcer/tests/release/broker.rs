//! The release's broker configurations load, and a broker decides by them as it did.
//!
//! Each request is refused or served before any look-up, so nothing leaves the broker.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Stdio};

use crate::{Call, enforcer, listed, read};

struct Broker {
    process: Child,
    address: String,
    _stderr: BufReader<ChildStderr>,
}

impl Broker {
    fn start(config: &str) -> Self {
        let mut command = enforcer(&format!("broker --config {config}"));
        let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(process.stderr.take().unwrap());
        let mut said = stderr.by_ref().lines().map(Result::unwrap).inspect(|it| eprintln!("{it}"));
        let address = said.find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()));
        Self { process, address: address.expect("the broker to listen"), _stderr: stderr }
    }

    fn ask(&self, request: &str, token: Option<&str>, body: &str) -> String {
        let header = if request.contains(" /") { "Authorization" } else { "Proxy-Authorization" };
        let login = token.map(|token| format!("{header}: Bearer {token}\r\n")).unwrap_or_default();
        let (mut stream, length) = (TcpStream::connect(&self.address).unwrap(), body.len());
        let head = format!("{login}Content-Length: {length}\r\nConnection: close\r\n");
        stream.write_all(format!("{request} HTTP/1.1\r\n{head}\r\n{body}").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn each_broker_configuration_is_valid() {
    for config in listed("brokers", "toml") {
        let call = Call::today(&format!("broker --check --config {}", config.display()));
        assert_eq!(call.status, 0, "{}", config.display());
    }
}

#[test]
fn a_broker_keeps_the_rules_tools_and_redactions_of_its_configuration() {
    let (broker, token) = (Broker::start("brokers/every-key.toml"), read("brokers/secret"));
    let api = |method: &str, path: &str| {
        format!(r#"{{"url":"https://api.example.com{path}","method":"{method}"}}"#)
    };
    for (request, body, expected) in [
        ("CONNECT www.example.org:443", "", "host_not_allowed"),
        ("CONNECT example.net:443", "", "host_not_allowed"),
        ("CONNECT www.example.net:8443", "", "port_not_allowed"),
        ("GET http://example.org/", "", "plain_http"),
        ("CONNECT plain.example:443", "", "scheme"),
        ("CONNECT 127.0.0.1:1", "", "prohibited_class"),
        ("CONNECT api.example.com:443", "", "tunnel_not_allowed"),
        ("POST /fetch", &api("PUT", "/repos/example"), "method_not_allowed"),
        ("POST /fetch", &api("GET", "/repos/other"), "path_not_allowed"),
        ("POST /tools/get_issue", r#"{"owner":"a/b","number":1,"query":""}"#, "bad_argument"),
        ("POST /tools/read_file", r#"{"path":"packaged.toml"}"#, "tenants.agents"),
        ("POST /tools/read_file", r#"{"path":"secret"}"#, "path_blocked"),
        ("POST /redact", "someone@example.org: CASE-7", "someone@example.org: [REDACTED"),
    ] {
        let answer = broker.ask(request, Some(token.trim()), body);
        assert!(answer.contains(expected), "{request} {body} gave:\n{answer}");
    }
    // The tenant with no token has no sites.
    assert!(broker.ask("GET http://example.org/", None, "").contains("host_not_allowed"));
}
