//! psql, against a real PostgreSQL. Its TLS starts only after an exchange in the clear.

use std::net::IpAddr;

use enforcer_tests::Certificate;
use enforcer_tests::address::{PRIVATE_V4, PUBLIC_V4};

use crate::support::*;

/// PostgreSQL refuses root. When it is killed, its shared memory goes with the namespace.
const AS_NOBODY: &str = "unshare --ipc --setuid 65534 --setgid 65534";

fn queries(option: &str, address: IpAddr, connection: &str) {
    in_both_modes(|scene| {
        scene.use_conda("clients");
        scene.directory_for_nobody("data");
        let Certificate { path, key } = Certificate::new(&scene.lab, address);
        scene.trust(&path);
        scene.prepare(&format!(
            "{AS_NOBODY} initdb --no-sync --auth=trust -c dynamic_shared_memory_type=mmap data
             echo 'host all all all trust' >data/pg_hba.conf
             install -o nobody -m 600 {} data/server.crt; install -o nobody -m 600 {} data/server.key",
            path.display(),
            key.display()
        ));
        let postgres =
            format!("{AS_NOBODY} postgres -D data -h {address} -k '' -l -c log_statement=all");
        let server = Server::start(scene, (address, 5432).into(), &postgres);
        server.assert_logged("ready to accept connections");

        let query = "select lower('CONTENT')";
        scene.confine(
            option,
            &format!(r#"psql -At -d "dbname=postgres {connection}" -c "{query}""#),
        );
        server.assert_logged(&format!("statement: {query}"));
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask clients`"]
fn psql_works_with_tls() {
    queries("--allow-host=site.test:5432", PUBLIC_V4, "host=site.test sslmode=verify-full");
}

#[test]
#[ignore = "needs root: run `cargo xtask clients`"]
fn psql_works_without_tls() {
    queries("--allow-host=tcp://site.test:5432", PUBLIC_V4, "host=site.test sslmode=disable");
}

#[test]
#[ignore = "needs root: run `cargo xtask clients`"]
fn psql_reaches_an_internal_host() {
    queries("--allow-internal-host=tcp://db.test:5432", PRIVATE_V4, "host=db.test sslmode=disable");
}
