//! Node itself reads the proxy variables from 22.21 on.

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn node_works() {
    crate::clients::works(
        "node -e 'fetch(\"https://site.test/file\").then(it => it.text()).then(it => process.stdout.write(it))'",
    );
}
