//! gRPC, which needs HTTP/2 with trailers, and looks names up with c-ares.

use crate::support::*;

fn streams(option: &str, port: u16, channel: &str) {
    let client = format!(
        r#"python3 -c '
import grpc
answers = grpc.{channel}.stream_stream("/lab.Lab/Lower")(iter([b"CON", b"TENT"]))
print(b"".join(answers).decode())'"#
    );
    in_both_modes(|scene| {
        let server = Server::python(scene, include_str!("support/grpc_server.py"), port);
        scene.confine(option, &client);
        server.assert_logged("received CON\nreceived TENT");
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn grpc_works_with_tls() {
    streams(HTTPS, 443, r#"secure_channel("site.test", grpc.ssl_channel_credentials())"#);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn grpc_works_without_tls() {
    streams("--allow-host=tcp://site.test:50051", 50051, r#"insecure_channel("site.test:50051")"#);
}
