//! The web server of `site.test`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use enforcer_tests::Origin;
use enforcer_tests::address::PUBLIC_V4;

use super::{CONTENT, Scene};

/// It serves the lab's directory `site`, where `file` holds [`CONTENT`].
pub struct Website(Origin);

impl Website {
    pub fn http(scene: &Scene, address: IpAddr) -> Self {
        Self(Origin::http(&scene.lab, (address, 80).into(), &files(scene)))
    }

    pub fn https(scene: &mut Scene) -> Self {
        Self::https_at(scene, PUBLIC_V4)
    }

    pub fn https_at(scene: &mut Scene, address: IpAddr) -> Self {
        let website = Self(Origin::https(&scene.lab, (address, 443).into(), &files(scene)));
        scene.trust(website.certificate());
        website
    }

    pub fn certificate(&self) -> &Path {
        self.0.certificate().expect("a site with TLS")
    }

    pub fn requests(&self) -> Vec<String> {
        self.0.visits().requests
    }

    #[track_caller]
    pub fn assert_served(&self, path: &str) {
        let requests = self.requests();
        assert!(requests.contains(&format!("GET {path}")), "no {path} in {requests:?}");
    }
}

fn files(scene: &Scene) -> PathBuf {
    scene.lab.write("site/file", CONTENT).with_file_name("")
}
