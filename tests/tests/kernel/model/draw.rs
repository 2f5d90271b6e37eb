//! Random cgroup trees, destinations and policies.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use enforcer_tests::address::OTHER_PUBLIC_V4;
use fastrand::Rng;

use super::sinks::{BACKEND, LOCAL, PORTS, REMOTE, SERVICE};

pub struct Draw {
    pub rng: Rng,
    /// The few destinations of this episode, so that rules and attempts often meet.
    pub destinations: Vec<SocketAddr>,
    /// The cgroups that a policy may select, and those that hold agents.
    pub selectable: Vec<String>,
    pub homes: Vec<String>,
    /// The keys of the profile that selects each cgroup now.
    profiles: BTreeMap<usize, String>,
    internal: bool,
    revision: u64,
}

impl Draw {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let addresses: Vec<IpAddr> = REMOTE.into_iter().chain(LOCAL).collect();
        let mut destinations = vec![SERVICE, BACKEND];
        for _ in 0..4 {
            let address = addresses[rng.usize(..addresses.len())];
            destinations.push(SocketAddr::new(address, PORTS[rng.usize(..PORTS.len())]));
        }
        // One line of descent, with a side branch here and there.
        let (mut selectable, mut homes) = (Vec::new(), Vec::new());
        let mut path = "/m".to_owned() + &"/d".repeat([0, 0, 3, 16, 40][rng.usize(..5)]);
        for _ in 0..rng.usize(2..=7) {
            selectable.push(path.clone());
            homes.push(path.clone() + ["", "/side", "/side/below"][rng.usize(..3)]);
            path += &"/d".repeat(rng.usize(1..=4));
        }
        homes.push(path);
        Self {
            rng,
            destinations,
            selectable,
            homes,
            profiles: BTreeMap::new(),
            internal: false,
            revision: 0,
        }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub fn destination(&mut self) -> SocketAddr {
        self.destinations[self.rng.usize(..self.destinations.len())]
    }

    /// The last policy with a few changes. It is valid, and its text is new.
    pub fn policy(&mut self) -> String {
        self.revision += 1;
        loop {
            let before = (self.profiles.clone(), self.internal);
            for _ in 0..self.rng.usize(1..=2) {
                let place = self.rng.usize(..self.selectable.len());
                let keys = self.keys();
                self.profiles.insert(place, keys);
            }
            if self.profiles.len() > 1 && self.one_in(3) {
                self.profiles.remove(&self.rng.usize(..self.selectable.len()));
            }
            self.internal ^= self.one_in(8);
            let text = self.text();
            if policy::parse(text.as_bytes()).is_ok() {
                return text;
            }
            (self.profiles, self.internal) = before;
        }
    }

    fn text(&self) -> String {
        let mut text = format!("version = 1 # {}\n", self.revision);
        if self.internal {
            text += &format!("internal_networks = [\"{OTHER_PUBLIC_V4}/31\"]\n");
        }
        for (&place, keys) in &self.profiles {
            text +=
                &format!("[profiles.p{place}]\ncgroups = [\"{}\"]\n{keys}", self.selectable[place]);
        }
        text
    }

    fn keys(&mut self) -> String {
        let endpoint = |draw: &mut Self| format!("\"{}\"", draw.destination());
        let lists = [
            ("brokers", self.list(2, endpoint)),
            ("resolvers", self.list(1, endpoint)),
            ("allow", self.list(9, Self::rule)),
            ("deny", self.list(1, |draw| format!("\"{}\"", draw.destination().ip()))),
        ];
        let switches = [
            ("mode = \"audit\"\n", 5),
            ("workloads = \"children\"\n", 2),
            ("record = \"denied\"\n", 4),
            ("inbound = false\n", 4),
            ("own_loopback = true\n", 2),
        ];
        let mut keys: String = lists.map(|(key, list)| format!("{key} = [{list}]\n")).concat();
        keys.extend(switches.into_iter().filter(|(_, odds)| self.one_in(*odds)).map(|it| it.0));
        keys
    }

    fn list(&mut self, most: usize, entry: impl Fn(&mut Self) -> String) -> String {
        let mut entries: Vec<_> = (0..self.rng.usize(..=most)).map(|_| entry(self)).collect();
        entries.dedup();
        entries.join(", ")
    }

    fn rule(&mut self) -> String {
        let to = self.destination();
        let near = format!("{}/{}", to.ip(), if to.is_ipv4() { 24 } else { 64 });
        let target = self.pick(&[to.ip().to_string(), to.ip().to_string(), near, "public".into()]);
        let ports = self.pick(&[String::new(), format!(", ports = [{}]", to.port())]);
        let more =
            ["", "", "", ", protocols = [\"tcp\"]", ", protocols = [\"udp\"]", ", label = \"x\""];
        format!("{{ to = \"{target}\"{ports}{} }}", self.pick(&more))
    }
}
