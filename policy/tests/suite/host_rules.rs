//! How host rules and the `[broker]` table are read, and what is refused.

use policy::MAX_RULES;

use crate::{assert_has, errors, valid, warnings, with_profile};

#[test]
fn each_mistake_in_a_host_rule_names_its_cause() {
    for (body, cause) in [
        ("allow_hosts = ['tcp://db.example']", "has no port"),
        ("allow_hosts = ['ftp://a.example']", "is neither"),
        ("allow_hosts = ['a.example/path']", "has a path"),
        ("allow_hosts = ['a.*.example']", "has no valid name"),
        ("allow_hosts = ['*']", "has no valid name"),
        ("allow_hosts = ['.']", "has no valid name"),
        ("allow_hosts = ['a.example:0']", "not a port"),
        ("allow_hosts = ['ssh://git@a.example']", "cannot have a user"),
        ("allow_hosts = [{ networks = ['private'] }]", "has no `host`"),
        ("allow_hosts = [{ host = 'a.example', network = [] }]", "did you mean `networks`?"),
        ("allow_hosts = [{ host = 'a.example:22', methods = ['GET'] }]", "no method or path"),
        ("allow_hosts = [{ host = 'a.example', methods = [] }]", "all or none"),
        ("allow_hosts = [{ host = 'a.example', paths = ['a'] }]", "does not start with `/`"),
        ("allow_hosts = [{ host = 'a.example', networks = ['lan'] }]", "is not a network"),
        ("allow_hosts = [{ host = 'a.example', networks = ['metadata'] }]", "no name may lead"),
        ("allow_hosts = [{ host = 'a.example', networks = ['169.254.169.254'] }]", "no name may"),
        ("allow_hosts = [{ host = 'a.example', networks = ['64:ff9b::a00:0/104'] }]", "10.0.0.0/8"),
        ("deny_hosts = ['10.0.0.5']", "put it in `deny`"),
        ("deny_hosts = ['a.example:443']", "no scheme or port"),
        ("deny_hosts = ['public']", "not a name to deny"),
        ("mode = 'learning'", "`learn`"),
    ] {
        assert_has(&errors(with_profile(body)), cause);
    }
}

#[test]
fn each_mistake_in_the_broker_table_names_its_cause() {
    for (line, cause) in [
        ("adress = '10.1.0.1'", "did you mean `address`?"),
        ("address = '127.0.0.1'", "a container cannot reach"),
        ("address = '10.1.0.0/16'", "a container cannot reach"),
        ("address = ['10.1.0.1', '10.1.0.2']", "one of each"),
        ("ports = '9-1'", "write `1-9`"),
        ("upstream = 'socks5://proxy.example:1080'", "not an http URL"),
        ("no_proxy = ['a b']", "not a domain name"),
        ("ca_file = 'corp.pem'", "does not start with `/`"),
    ] {
        assert_has(&errors(format!("version = 1\n[broker]\n{line}")), cause);
    }
}

#[test]
fn what_is_valid_but_surprising_is_warned_of() {
    for (body, cause) in [
        ("mode = 'learn'", "lets any public name through"),
        ("allow_hosts = ['169.254.169.254:80']", "never goes to"),
        ("allow_hosts = [{ host = '0.0.0.0' }]", "never goes to"),
        ("allow_hosts = ['[64:ff9b::a00:5]']", "`10.0.0.5`"),
        ("deny_hosts = ['a.example']", "denies nothing here"),
        ("allow_hosts = [{ host = 'a.example', networks = ['10.1.2.3/8'] }]", "all of 10.0.0.0/8"),
    ] {
        assert_has(&warnings(&with_profile(body)), cause);
    }
}

#[test]
fn common_spellings_are_read_as_meant() {
    let plain = with_profile(
        "mode = 'learn'\ndeny_hosts = ['up.example']\n\
         allow_hosts = ['ssh://git.example', { host = '.db.example:5432', networks = ['private'] }]\n\
         [broker]\nupstream = 'http://proxy.example:3128'\nports = '4000'",
    );
    for text in [
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace("'learn'", "'Learn'"),
        plain.replace("['up.example']", "' UP.example. '"),
        plain.replace("ssh://git.example", "SSH://Git.Example./"),
        plain.replace("ssh://git.example", "git.example:22"),
        plain.replace(".db.example", "tcp://.db.example"),
        plain.replace("['private']", "'PRIVATE'"),
        plain.replace("http://proxy.example:3128", "HTTP://Proxy.example:3128/"),
        plain.replace("'4000'", "4000"),
    ] {
        let (read, meant) = (valid(&text), valid(&plain));
        assert_eq!((read.profiles, read.broker), (meant.profiles, meant.broker), "{text}");
    }
}

#[test]
fn host_rules_count_towards_the_limit_on_rules() {
    let half = "'a.b',".repeat(MAX_RULES / 2);
    let body = format!("allow_hosts = [{half}]\ndeny_hosts = [{half}]\ndeny = ['::2']");
    assert_has(&errors(with_profile(&body)), "200001 rules");
    let long = format!("allow_hosts = ['{}example']", "a.".repeat(124));
    assert_has(&errors(with_profile(&long)), "has no valid name");
}

#[test]
fn a_password_is_in_no_error_or_warning() {
    let url = "http://ada:hunter2@proxy.example:3128";
    for rest in [
        "[broker]\nupstream = 'socks5://ada:hunter2@proxy.example'".to_owned(),
        "[broker]\nupstream = 'ada:hunter2@proxy.example'".to_owned(),
        "[broker]\nupstream = 'proxy.example:3128:ada:hunter2'".to_owned(),
        "[broker]\nupstream = 'http://ada:hunter2'".to_owned(),
        "[broker]\nupstream = 'http://ada:hunter2/#@proxy.example'".to_owned(),
        "broker.upstream = 'ada:hunter2@proxy.example'".to_owned(),
        "broker = { upstream = 'ada:hunter2@proxy.example', x = 1 }".to_owned(),
        "[broker]\nupstrem = 'ada:hunter2@proxy.example'".to_owned(),
        format!("[broker]\nupstream = {url}"),
        format!("[broker]\nupstream = '{url}"),
        format!("[broker]\nupstream = ['{url}']"),
        format!("[broker]\nupstrem = '{url}'"),
        format!("[broker]\nupstream = '{url}'\nupstream = '{url}'"),
        format!("[broker]\r\nports = 0 # {url}\r\n"),
        format!("broker = '{url}'"),
        format!("[profiles.p]\nupstream = '{url}'"),
        format!("[profiles.p]\nallow_hosts = ['{url}']"),
        format!("[profiles.p]\nbrokers = ['{url}']"),
        format!("[broker]\nupstream = '{url}' x\n{}", "#\n".repeat(200_000)),
    ] {
        let text = errors(format!("version = 1\n{rest}"));
        assert!(!text.contains("hunter2"), "{text}");
    }
    let text = warnings(&format!("version = 1\nprofiles.p.mode = 'learn' # {url}"));
    assert!(text.contains("learn mode") && !text.contains("hunter2"), "{text}");
}
