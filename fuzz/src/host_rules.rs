//! A host rule keeps its meaning when it is written out, and the broker lets through only the URLs
//! that the rule names. An input is a rule on one line, and then a URL.
#![cfg_attr(fuzzing, no_main)]

#[expect(dead_code, reason = "nothing is looked up or answered here")]
#[path = "../../crates/broker/src"]
mod broker {
    pub mod decide;
    pub mod refusal;
}
mod entry;

use hyper::Method;
use policy::{HostRule, Hosts, Site};
use url::{Host, Url};

use self::broker::decide::{self, Target};
use self::broker::refusal;
#[cfg(not(fuzzing))]
use self::entry::main;

fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (rule, url) = text.split_once('\n').unwrap_or((&text, ""));
    let Ok(site) = rule.parse::<Site>() else {
        return;
    };
    // `run` hands rules to its broker as text, and `report --suggest` writes them in a policy.
    assert_eq!(site.to_string().parse().as_ref(), Ok(&site), "written as {site}");
    if let Hosts::Name(name) | Hosts::Below(name) = &site.hosts {
        assert_eq!(policy::host_name(name).as_ref(), Some(name), "a name has two forms");
    }

    let Ok(url) = decide::parse(url, None) else {
        return;
    };
    let whole = [HostRule::from(site.clone())];
    let Ok(target) = decide::decide(&whole, None, &url) else {
        return;
    };
    assert!(is_named(&site, &target), "{site} lets {url} through");
    assert!(url.username().is_empty() && url.password().is_none(), "{url}");

    // The site is told this authority, so it must name the host that was judged.
    let sent = Url::parse(&format!("{}://{}", url.scheme(), target.authority()));
    let again = decide::decide(&whole, None, &sent.expect("a valid authority"));
    assert_eq!(
        again.map(|again| (again.ask.host, again.ask.port)),
        Ok((target.ask.host, target.ask.port))
    );

    let narrow = [HostRule { paths: vec!["/ours".into()], ..HostRule::from(site) }];
    let is_tunnel = url.scheme() == "https";
    assert!(!is_tunnel || decide::decide(&narrow, None, &url).is_err(), "it would hide its paths");
    if decide::decide(&narrow, Some(&Method::GET), &url).is_ok() {
        let decoded = url.path().to_ascii_lowercase().replace("%25", "%");
        let decoded = decoded.replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
        let segments: Vec<_> = decoded.split(['/', '\\', ';']).collect();
        assert!(segments.starts_with(&["", "ours"]) && !segments.contains(&".."), "{url}");
    }
}

/// Compares whole labels, where the broker compares text.
fn is_named(site: &Site, target: &Target) -> bool {
    let labels = |name: &str| name.split('.').map(str::to_owned).collect::<Vec<_>>();
    let host_fits = match (&site.hosts, &target.host) {
        (Hosts::Public, Host::Domain(_)) => true,
        (Hosts::Name(own), Host::Domain(name)) => labels(own) == labels(name),
        (Hosts::Below(parent), Host::Domain(name)) => {
            let name = labels(name);
            !name[0].is_empty() && name[1..].ends_with(&labels(parent))
        }
        (Hosts::Within(parent), Host::Domain(name)) => labels(name).ends_with(&labels(parent)),
        (Hosts::Address(own), Host::Ipv4(address)) => own == address,
        (Hosts::Address(own), Host::Ipv6(address)) => own == address,
        _ => false,
    };
    host_fits && site.port == target.port && site.takes(target.wire)
}
