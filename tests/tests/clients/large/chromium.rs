//! Headless Chromium, which has its own resolver.

use enforcer_tests::tool;

use crate::support::*;

const PAGE: &str = r#"<!doctype html><body><script>
fetch("/file").then(answer => answer.text()).then(text => document.body.textContent = text);
</script>"#;

#[test]
#[ignore = "needs root: run `cargo xtask clients`"]
fn chromium_loads_a_page_and_what_its_script_fetches() {
    let chromium = tool("chromium", "chromium");
    in_both_modes(|scene| {
        let site = Website::https(scene);
        scene.lab.write("site/index.html", PAGE);
        let key_hash = scene.prepare(&format!(
            "openssl x509 -pubkey -noout -in {} | openssl pkey -pubin -outform der |
             openssl dgst -sha256 -binary | base64",
            site.certificate().display()
        ));
        let client = format!(
            r"{} --headless --disable-gpu --user-data-dir=profile --virtual-time-budget=10000 \
                  --ignore-certificate-errors-spki-list={} --dump-dom https://site.test/ >page
              sed -n 's|.*<body>\(.*\)</body>.*|\1|p' page",
            chromium.display(),
            key_hash.trim_end()
        );
        // At every start it tries its maker's hosts.
        scene.strays = true;
        scene.confine(HTTPS, &client);
        site.assert_served("/");
        site.assert_served("/file");
    });
}
