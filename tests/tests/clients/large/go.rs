//! The `go` command, which uses Go's own resolver, TLS and HTTP client.

use crate::support::*;

const PUBLISH: &str = r#"
    cd site; module=example.test/sample; mkdir -p $module/@v tree/$module@v1.0.0
    echo "module $module" >$module/@v/v1.0.0.mod
    echo '{"Version": "v1.0.0"}' >$module/@v/v1.0.0.info
    cp file tree/$module@v1.0.0; cd tree
    python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1], "w").write(sys.argv[2])' \
        ../$module/@v/v1.0.0.zip $module@v1.0.0/file"#;

#[test]
#[ignore = "needs root: run `cargo xtask clients`"]
fn go_downloads_a_module() {
    let client = "
        export GOPROXY=https://site.test GOSUMDB=off GODEBUG=netdns=go
        go telemetry off
        go mod download example.test/sample@v1.0.0
        cat go/pkg/mod/example.test/sample@v1.0.0/file";
    in_both_modes(|scene| {
        let site = Website::https(scene);
        scene.prepare(PUBLISH);
        scene.use_conda("clients");
        scene.confine(HTTPS, client);
        site.assert_served("/example.test/sample/@v/v1.0.0.zip");
    });
}
