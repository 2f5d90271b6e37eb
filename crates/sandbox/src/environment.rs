//! Derives the command's environment from the caller's: who it is, and where its proxy is.
//!
//! This is a convenience. A command that ignores these variables is denied by the kernel.

use std::ffi::{OsStr, OsString};

use super::Account;

pub(super) type Environment = Vec<(OsString, OsString)>;

pub(super) const IDENTITY: [&str; 3] = ["HOME", "USER", "LOGNAME"];
const PROXIES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];
/// These outrank the usual variables in npm, so a caller's value has to be redirected too.
const NPM_PROXIES: [&str; 3] =
    ["npm_config_proxy", "npm_config_http_proxy", "npm_config_https_proxy"];
/// Each would send some requests past the broker, and so into a denial.
const BYPASSES: [&str; 4] = ["no_proxy", "ftp_proxy", "npm_config_noproxy", "npm_config_no_proxy"];
const LOOPBACK_NAMES: &str = "localhost,127.0.0.1,::1";

pub(super) fn lookup<'a>(environment: &'a Environment, name: &str) -> Option<&'a OsStr> {
    environment.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
}

pub(super) fn set(environment: &mut Environment, name: &str, value: impl Into<OsString>) {
    environment.retain(|(key, _)| key != name);
    environment.push((name.into(), value.into()));
}

/// Callers who run a command as themselves keep the values that they brought.
pub(super) fn name_account(environment: &mut Environment, account: &Account) {
    let values = [account.home.as_os_str(), account.name.as_ref(), account.name.as_ref()];
    for (name, value) in IDENTITY.into_iter().zip(values) {
        if !account.is_caller() || lookup(environment, name).is_none() {
            set(environment, name, value);
        }
    }
}

pub(super) fn point_at_broker(
    environment: &mut Environment,
    url: Option<&str>,
    own_loopback: bool,
) {
    environment.retain_mut(|(key, value)| {
        let name = key.to_string_lossy().to_ascii_lowercase().replace('-', "_");
        if NPM_PROXIES.contains(&name.as_str()) {
            return url.map(|url| *value = url.into()).is_some();
        }
        !PROXIES.contains(&name.as_str()) && !BYPASSES.contains(&name.as_str())
    });

    let Some(url) = url else { return };
    let bypass = own_loopback.then_some(("no_proxy", LOOPBACK_NAMES));
    for (name, value) in PROXIES.into_iter().map(|name| (name, url)).chain(bypass) {
        set(environment, name, value);
        set(environment, &name.to_ascii_uppercase(), value);
    }
    set(environment, "ENFORCER_BROKER", url);
    set(environment, "NODE_USE_ENV_PROXY", "1");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn callers() -> Environment {
        ["Http_Proxy", "NO_PROXY", "NPM_CONFIG_HTTPS_PROXY", "npm_config_noproxy", "KEY"]
            .map(|name| (name.into(), "old".into()))
            .into()
    }

    #[test]
    fn without_a_broker_no_proxy_variable_is_left() {
        let mut environment = callers();
        point_at_broker(&mut environment, None, true);
        assert_eq!(environment, [("KEY".into(), "old".into())]);
    }

    #[test]
    fn npm_is_redirected_only_where_the_caller_had_set_it() {
        let mut environment = callers();
        point_at_broker(&mut environment, Some("http://[::1]:3128"), false);
        assert_eq!(lookup(&environment, "NPM_CONFIG_HTTPS_PROXY").unwrap(), "http://[::1]:3128");
        for absent in ["npm_config_proxy", "npm_config_noproxy", "NO_PROXY", "Http_Proxy"] {
            assert_eq!(lookup(&environment, absent), None);
        }
    }
}
