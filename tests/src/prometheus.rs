//! Debian's Prometheus on the lab's host, scraping one daemon, and its `promtool`.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::tools::packaged;
use crate::{Lab, eventually, succeed, tool};

/// Each lab has a loopback of its own, so the port is free.
const ADDRESS: &str = "127.0.0.1:9090";

/// A running Prometheus. It is killed on drop.
pub struct Prometheus<'lab> {
    lab: &'lab Lab,
    process: Child,
}

impl<'lab> Prometheus<'lab> {
    /// Scrapes `target` as the job `enforcer`, and evaluates the alerts in the file `rules`.
    pub fn start(lab: &'lab Lab, target: SocketAddr, rules: &Path) -> Self {
        // JSON is YAML too.
        let configuration = json!({
            "global": { "scrape_interval": "2s", "evaluation_interval": "1s" },
            "rule_files": [rules],
            "scrape_configs": [{ "job_name": "enforcer", "static_configs": [{ "targets": [target] }] }],
        });
        let configuration = lab.write("prometheus.yml", configuration.to_string());
        let log = configuration.with_extension("stderr");
        let process = lab
            .command(packaged("usr/bin/prometheus"))
            .arg(format!("--config.file={}", configuration.display()))
            .arg(format!("--web.listen-address={ADDRESS}"))
            .arg("--storage.tsdb.path=prometheus")
            .stdin(Stdio::null())
            .stderr(File::create(&log).expect("create Prometheus's log"))
            .spawn()
            .expect("start Prometheus");
        let mut prometheus = Self { lab, process };
        eventually("Prometheus to be ready", || {
            if let Some(status) = prometheus.process.try_wait().expect("poll Prometheus") {
                panic!(
                    "Prometheus ended, {status}:\n{}",
                    fs::read_to_string(&log).unwrap_or_default()
                );
            }
            let ready = prometheus.curl("-/ready").arg("--fail").output().expect("start curl");
            ready.status.success().then_some(())
        });
        prometheus
    }

    /// `promtool`, ready for a subcommand.
    pub fn tool(lab: &Lab) -> Command {
        lab.command(packaged("usr/bin/promtool"))
    }

    /// The `data` of a route of its API, which must succeed.
    #[track_caller]
    pub fn api(&self, route: &str, parameters: &[String]) -> Value {
        let mut curl = self.curl(&format!("api/v1/{route}"));
        curl.args(parameters.iter().flat_map(|parameter| ["--data-urlencode", parameter]));
        let mut answer: Value = serde_json::from_str(&succeed(&mut curl)).expect("JSON");
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer}");
        answer["data"].take()
    }

    /// The value of each series that an expression has now.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<f64> {
        let data = self.api("query", &[format!("query={expression}")]);
        let value = |series: &Value| series["value"][1].as_str()?.parse().ok();
        let values = data["result"].as_array().and_then(|all| all.iter().map(value).collect());
        values.unwrap_or_else(|| panic!("`{expression}` gave no vector: {data}"))
    }

    #[track_caller]
    pub fn await_value(&self, expression: &str, value: u64) {
        let reached = || (self.query(expression) == [value as f64]).then_some(());
        eventually(&format!("`{expression}` to be {value}"), reached);
    }

    fn curl(&self, route: &str) -> Command {
        let mut curl = self.lab.command(tool("curl", "curl"));
        curl.args(["--silent", "--get", "--max-time", "90"])
            .arg(format!("http://{ADDRESS}/{route}"));
        curl
    }
}

impl Drop for Prometheus<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("could not end Prometheus: {error}");
        }
    }
}
