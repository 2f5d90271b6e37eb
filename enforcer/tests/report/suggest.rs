//! A suggestion is valid, allows what was used, and opens nothing else.

use super::*;

/// The suggestion, which is also left on the desk as `policy` once `check` has passed it.
pub fn suggested(records: impl IntoIterator<Item = Value>) -> (Desk, String) {
    let desk = Desk::with(log(records));
    let policy = desk.text("report --suggest");
    let desk = desk.and("policy", &policy);
    desk.text("check policy");
    (desk, policy)
}

pub fn opens(desk: &Desk, target: &str) -> bool {
    desk.call(&format!("explain --policy policy {target}")).code == 0
}

#[test]
fn it_allows_exactly_what_was_used() {
    let used = ["tcp 8.8.8.8:80", "tcp 8.8.8.8:81", "tcp 8.8.8.8:83", "udp 8.8.8.8:443"];
    let used = used.into_iter().chain(["tcp [64:ff9b::101:101]:443", "udp 9.9.9.9:0"]);
    let allowed = [
        BROKER,
        "allow resolver private udp 10.0.0.2:53",
        "allow allow_rule private tcp 10.0.0.7:5432",
        "allow own_loopback loopback tcp 127.0.0.1:41000",
    ];
    let used = used.map(|it| attempt(&format!("would_deny not_allowed public {it}")));
    let (desk, policy) = suggested(used.chain(allowed.map(attempt)));

    assert_says(&policy, r#"brokers = ["127.0.0.1:3128"] resolvers = ["10.0.0.2:53"]"#);
    assert_says(&policy, "own_loopback = true inbound = false");
    assert_says(&policy, r#"{ to = "8.8.8.8", ports = ["80-81", 83], protocols = ["tcp"] }"#);
    assert!(
        ["1.1.1.1:443", "10.0.0.7:5432", "--udp 8.8.8.8:443"].iter().all(|it| opens(&desk, it))
    );
    for target in ["8.8.8.8:82", "8.8.8.8:443", "8.8.8.9:80", "10.0.0.7:22", "127.0.0.1:41000"] {
        assert!(!opens(&desk, target), "{target}");
    }
    assert_eq!(desk.json("report --against policy")["changes"][0]["count"], 0);
}

#[test]
fn what_was_prohibited_or_denied_opens_only_by_an_edit() {
    let tried = [
        "would_deny prohibited_class private tcp 10.0.0.5:22",
        "would_deny prohibited_class metadata tcp 169.254.169.254:80",
        "would_deny prohibited_class host tcp 8.8.4.4:22",
        "would_deny prohibited_class internal tcp 8.8.4.5:22",
        "would_deny deny_rule public tcp 8.8.4.6:22",
        "deny not_allowed public tcp 8.8.4.7:22",
        // These records are wrong about their addresses.
        "would_deny not_allowed public tcp 192.168.1.1:22",
        "would_deny not_allowed public tcp [::ffff:10.1.1.1]:22",
        "would_deny not_allowed public tcp [64:ff9b::a02:202]:22",
    ];
    let also = [
        "allow allow_rule public tcp 8.8.4.6:22",
        "would_deny prohibited_class unspecified tcp 0.0.0.0:1",
    ];
    let (desk, policy) = suggested(tried.into_iter().chain(also).map(attempt));
    let edited = Desk::with("").and("policy", policy.replace("# {", "{"));
    for target in tried.map(|it| it.rsplit(' ').next().unwrap()) {
        assert_eq!((opens(&desk, target), opens(&edited, target)), (false, true), "{target}");
    }
}

#[test]
fn many_public_addresses_bring_an_offer_and_a_loss_brings_a_warning() {
    let sites =
        (1..=10).map(|n| attempt(&format!("would_deny not_allowed public tcp 8.8.8.{n}:443")));
    let (desk, policy) =
        suggested(sites.chain([json!({ "type": "lost", "count": 9, "reason": "budget" })]));
    assert_says(&policy, r#"# { to = "public", ports = [443], protocols = ["tcp"] },"#);
    assert!(!opens(&desk, "8.8.8.11:443"));
    assert_says(&policy, "# warning: the log lost 9 decisions");
    assert_says(&desk.call("report --suggest").stderr, "warning: the log lost 9 decisions");
}

#[test]
fn cgroups_are_written_where_the_log_tells_them() {
    let gained = |(profile, workload): (&str, &str)| json!({ "type": "policy", "event": "workload_gained", "profile": profile, "workload": workload });
    let workloads = [
        ("a", "/a.slice/x"),
        ("a", "/a.slice/#77"),
        ("b.1", r"/system.slice/my\x2dproxy.service"),
        ("c", "/user.slice/enforcer-run-1-f"),
        ("d", "/d.slice/*"),
    ];
    let (_, policy) = suggested(workloads.map(gained));
    assert_says(&policy, r#"[profiles.a] cgroups = ["/a.slice"] workloads = "children""#);
    assert_says(
        &policy,
        r#"[profiles."b.1"] cgroups = ['/system.slice/my\x2dproxy.service'] # If"#,
    );
    assert_says(&policy, "--profile c -- COMMAND inbound = false");
    assert_says(&policy, "[profiles.d] inbound = false");
    assert_says(&policy, "d leaves out 1 workload");
}

#[test]
fn an_empty_log_suggests_nothing() {
    Desk::with("").refuses("report --suggest", 1, "no record names a profile");
}

/// A record of the command in the `run` with this number.
fn in_run(number: u32, record: Value) -> Value {
    with(record, json!({ "workload": format!("/enforcer-run-{number}-f"), "uid": 1000 }))
}

/// An allowed `request` record, from `VIA METHOD HOST PORT`.
fn request(words: &str) -> Value {
    let [via, method, name, port] = words.splitn(4, ' ').collect::<Vec<_>>()[..] else {
        panic!("not four words: {words}");
    };
    json!({
        "type": "request", "verdict": "allow", "reason": "allow_rule", "via": via,
        "method": method, "name": name, "port": port.parse::<u16>().unwrap(),
        "profile": "agent", "workload": "/enforcer-run-1-f",
    })
}

pub fn only_profile(policy: &str) -> policy::Profile {
    let profiles = policy::parse(policy.as_bytes()).unwrap().policy.profiles;
    <[_; 1]>::try_from(profiles).map(|[only]| only).unwrap()
}

#[test]
fn each_request_opens_its_own_host_scheme_and_port_and_no_name_is_a_pattern() {
    let requests = [
        "proxy CONNECT a.example 443",
        "proxy CONNECT [2620:4f:8000::1] 8443",
        "proxy GET b.example 8080",
        "fetch GET c.example 80",
        "fetch GET unsure.example 8080",
        "proxy CONNECT public 443",
        "proxy CONNECT *.example 443",
        "proxy CONNECT .example 443",
        "proxy CONNECT d.example\",\"public 443",
    ];
    let refusal = json!({ "verdict": "deny", "reason": "host_not_allowed" });
    let refused = with(request("proxy CONNECT refused.example 443"), refusal);
    let (_, policy) = suggested(requests.map(request).into_iter().chain([refused]));

    let sites = only_profile(&policy).allow_hosts;
    assert_eq!(
        sites.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "[2620:4f:8000::1]:8443",
            "a.example",
            "http://b.example:8080",
            "http://c.example",
            "public."
        ]
    );
    assert_eq!(sites[4].hosts, policy::Hosts::Name("public".into()));
    assert_says(&policy, r#"for plain HTTP: # "unsure.example:8080", # 1 request"#);
    assert_says(&policy, r#"the broker refused them: # "refused.example", # 1 request"#);
}

#[test]
fn nothing_that_a_runs_broker_did_is_suggested_in_whatever_order_it_was_logged() {
    let by_broker = |words, uid: Option<u32>| {
        with(in_run(2, attempt(words)), json!({ "profile": "run", "uid": uid }))
    };
    let mut records = vec![
        by_broker("allow inbound loopback tcp 127.0.0.1:50000", None),
        by_broker("allow allow_rule public tcp 8.8.4.4:443", None),
        by_broker("allow resolver private udp 10.0.0.2:53", Some(65_533)),
        in_run(1, attempt("allow broker loopback tcp 127.0.0.1:41000")),
        in_run(1, attempt(BROKER)),
        in_run(1, attempt("allow allow_rule private tcp 10.0.0.7:5432")),
        request("proxy CONNECT a.example 443"),
    ];
    let expected = only_profile(
        "version = 1\n[profiles.agent]\nbrokers = ['127.0.0.1:3128']\ninbound = false\n\
         allow_hosts = ['a.example']\nallow = [{ to = '10.0.0.7', ports = 5432, protocols = 'tcp' }]",
    );
    for _ in 0..2 {
        assert_eq!(only_profile(&suggested(records.clone()).1), expected);
        records.reverse();
    }
}

#[test]
fn a_datagram_to_a_brokers_port_opens_no_broker() {
    let (desk, _) = suggested([attempt("allow broker loopback udp 127.0.0.1:3128")]);
    assert!(!opens(&desk, "127.0.0.1:3128") && !opens(&desk, "--udp 127.0.0.1:3128"));
}

#[test]
fn past_each_of_its_limits_a_suggestion_warns_and_is_still_valid() {
    let gained = |field: &str, value: String| {
        let record = json!({ "type": "policy", "profile": "agent", "workload": "/a" });
        with(record, json!({ field: value }))
    };
    let used = |n: u32| attempt(&format!("allow allow_rule public tcp 8.8.8.8:{}", n + 1));
    let cases = [
        (32_768, &used as &dyn Fn(u32) -> Value, "too many destinations to keep"),
        (4096, &|n| request(&format!("proxy CONNECT n{n}.example 443")), "too many sites to keep"),
        (4096, &|n| gained("workload", format!("/w{n}")), "too many workloads to keep"),
        (1024, &|n| gained("profile", format!("p{n}")), "only 1,024 profiles fit"),
        (32_768, &|n| gained("workload", format!("/enforcer-run-{n}")), "only 32,768 runs fit"),
    ];
    for (limit, record, warning) in cases {
        assert_says(&suggested((0..=limit).map(record)).1, warning);
    }
}
