//! An OTLP/HTTP receiver on the lab's loopback, built on OpenTelemetry's own message types.
//!
//! It takes one request a connection, one at a time, and answers as the test tells it to.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Map, Value};

use crate::address::LOOPBACK_V4;
use crate::{Lab, Record, Records, eventually, succeed, tool};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Answer {
    #[default]
    Accept,
    /// Sends no response until the test sets another answer.
    Stall,
    /// Keeps nothing, and answers with this status and these header lines.
    Status(u16, &'static str),
    /// Rejects every `connection` record with an odd port, as a partial success.
    RejectOddPorts,
    /// Answers 413 to more records than this.
    AtMost(usize),
}

/// One request.
#[derive(Clone, Debug)]
pub struct Export {
    /// The request line and the headers, in lower case.
    pub head: Vec<String>,
    pub resource: Map<String, Value>,
    /// The log records that the collector accepted.
    pub logs: Vec<LogRecord>,
}

#[derive(Default)]
struct State {
    answer: Answer,
    /// Answers to send first, once each.
    script: VecDeque<Answer>,
    exports: Vec<Export>,
    stalled: bool,
    closed: bool,
}

#[derive(Default)]
struct Shared(Mutex<State>, Condvar);

/// It stops listening on drop.
pub struct Collector(Arc<Shared>);

impl Collector {
    /// Each lab has a loopback of its own, so the port is free.
    pub const ADDRESS: SocketAddr = SocketAddr::new(LOOPBACK_V4, 4318);
    pub const URL: &str = "http://127.0.0.1:4318";

    pub fn start(_lab: &Lab, answer: Answer) -> Self {
        Self::listen(answer, None)
    }

    /// Serves HTTPS, and returns the file of its self-signed certificate.
    pub fn secure(lab: &Lab) -> (Self, PathBuf) {
        let (certificate, key) = (lab.write("otlp.pem", ""), lab.write("otlp.key", ""));
        let request = "req -x509 -days 1 -subj /CN=otlp -nodes -newkey ec \
             -pkeyopt ec_paramgen_curve:P-256 -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=IP:127.0.0.1 -out otlp.pem -keyout otlp.key";
        succeed(lab.command(tool("openssl", "openssl")).args(request.split(' ')));
        let chain = vec![CertificateDer::from_pem_file(&certificate).expect("a certificate")];
        let key = PrivateKeyDer::from_pem_file(key).expect("a key");
        #[expect(deprecated, reason = "the daemon uses the same provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.expect("TLS versions").with_no_client_auth().with_single_cert(chain, key);
        (Self::listen(Answer::Accept, Some(Arc::new(tls.expect("a key pair")))), certificate)
    }

    fn listen(answer: Answer, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind(Self::ADDRESS).expect("bind the collector");
        let shared = Arc::new(Shared::default());
        shared.lock().answer = answer;
        let server = Arc::clone(&shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !server.lock().closed) {
                // A client may give up, or distrust the certificate.
                let _ = match tls.clone().map(ServerConnection::new) {
                    Some(tls) => server.serve(StreamOwned::new(tls.expect("a session"), stream)),
                    None => server.serve(stream),
                };
            }
        });
        Self(shared)
    }

    pub fn answer(&self, answer: Answer) {
        self.0.lock().answer = answer;
        self.0.1.notify_all();
    }

    /// Gives each of these answers once, before the usual one.
    pub fn answer_first(&self, answers: &[Answer]) {
        self.0.lock().script.extend(answers);
    }

    #[track_caller]
    pub fn await_stall(&self) {
        eventually("a request to be held", || self.0.lock().stalled.then_some(()));
    }

    pub fn exports(&self) -> Vec<Export> {
        self.0.lock().exports.clone()
    }

    /// Polls until `done` accepts the records rebuilt from the attributes. One that came twice,
    /// because its sender timed out, is there once.
    #[track_caller]
    pub fn await_records(&self, what: &str, done: impl Fn(&Records) -> bool) -> Records {
        eventually(what, || {
            let logs = self.exports().into_iter().flat_map(|export| export.logs);
            let records = logs.map(|log| record(&log)).map(|record| (record.number("seq"), record));
            Some(Records(records.collect::<BTreeMap<_, _>>().into_values().collect())).filter(&done)
        })
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        if let Ok(mut state) = self.0.0.lock() {
            state.closed = true;
        }
        self.0.1.notify_all();
        // Wakes the thread, which then ends.
        let _ = TcpStream::connect(Self::ADDRESS);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("the collector's state")
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        let lines = stream.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> =
            lines.take_while(|line| !line.is_empty()).map(|line| line.to_lowercase()).collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
        stream.read_exact(&mut body)?;
        let request = ExportLogsServiceRequest::decode(&body[..]).expect("an export request");
        let [logs] = <[_; 1]>::try_from(request.resource_logs).expect("one resource");
        let resource = object(&logs.resource.expect("a resource").attributes);
        let mut logs: Vec<_> =
            logs.scope_logs.into_iter().flat_map(|scope| scope.log_records).collect();

        let holding = |state: &mut State| {
            state.stalled = state.answer == Answer::Stall && !state.closed;
            state.stalled
        };
        let mut state = self.1.wait_while(self.lock(), holding).expect("the collector's state");
        let offered = logs.len();
        let (status, headers) = match state.script.pop_front().unwrap_or(state.answer) {
            Answer::Status(status, headers) => (status, headers),
            Answer::AtMost(most) if offered > most => (413, ""),
            Answer::RejectOddPorts => {
                logs.retain(|log| record(log).number("port").unwrap_or(0).is_multiple_of(2));
                (200, "")
            }
            _ => (200, ""),
        };
        let rejected_log_records = (offered - logs.len()) as i64;
        let partial_success = (rejected_log_records > 0).then(|| ExportLogsPartialSuccess {
            rejected_log_records,
            error_message: "odd".into(),
        });
        logs.retain(|_| status == 200);
        state.exports.push(Export { head, resource, logs });
        drop(state);

        let body = ExportLogsServiceResponse { partial_success }.encode_to_vec();
        let head = format!(
            "HTTP/1.1 {status} Lab\r\n{headers}Content-Type: application/x-protobuf\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        );
        stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
        stream.get_mut().flush()
    }
}

fn record(log: &LogRecord) -> Record {
    let unprefixed = |(key, value): (String, _)| {
        (key.strip_prefix("enforcer.").expect("an attribute of ours").to_owned(), value)
    };
    Record(object(&log.attributes).into_iter().map(unprefixed).collect())
}

fn object(pairs: &[KeyValue]) -> Map<String, Value> {
    pairs.iter().map(|pair| (pair.key.clone(), pair.value.as_ref().map(json).into())).collect()
}

fn json(any: &AnyValue) -> Value {
    match &any.value {
        Some(any_value::Value::StringValue(text)) => text.as_str().into(),
        Some(any_value::Value::IntValue(number)) => (*number).into(),
        Some(any_value::Value::BoolValue(flag)) => (*flag).into(),
        Some(any_value::Value::ArrayValue(list)) => list.values.iter().map(json).collect(),
        Some(any_value::Value::KvlistValue(list)) => object(&list.values).into(),
        other => panic!("no record has such a value: {other:?}"),
    }
}
