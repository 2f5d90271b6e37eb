use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use super::*;

/// A uid that owns nothing here.
const STRANGER: u32 = 61_234;

/// Holds `dir/policy.toml`, which only the test's own user can change.
struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        let tree = Self(TempDir::new().unwrap());
        fs::create_dir(tree.at("dir")).unwrap();
        fs::write(tree.at("dir/policy.toml"), "version = 1").unwrap();
        tree.chmod("", 0o755).chmod("dir", 0o755).chmod("dir/policy.toml", 0o644);
        tree
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn chmod(&self, path: &str, mode: u32) -> &Self {
        fs::set_permissions(self.at(path), fs::Permissions::from_mode(mode)).unwrap();
        self
    }

    /// The objection for a user and its groups, or an empty string.
    fn against(&self, uid: u32, groups: &[u32], path: &str) -> String {
        let (trust, path) = (Trust::NotWritableBy { uid, groups: groups.to_vec() }, self.at(path));
        trust.objection(&path, &File::open(&path).unwrap()).unwrap().unwrap_or_default()
    }

    fn against_stranger(&self, path: &str) -> String {
        self.against(STRANGER, &[], path)
    }
}

#[test]
fn an_owner_can_change_even_a_read_only_file() {
    let tree = Tree::new();
    tree.chmod("dir/policy.toml", 0o444);
    let owner = tree.at("dir").metadata().unwrap().uid();
    assert!(tree.against(owner, &[], "dir/policy.toml").contains("belongs to uid"));
    assert_eq!(tree.against_stranger("dir/policy.toml"), "");
}

#[test]
fn group_write_counts_only_for_members() {
    let tree = Tree::new();
    tree.chmod("dir/policy.toml", 0o664);
    let group = tree.at("dir/policy.toml").metadata().unwrap().gid();
    assert!(tree.against(STRANGER, &[group], "dir/policy.toml").ends_with("by its group"));
    assert_eq!(tree.against_stranger("dir/policy.toml"), "");
}

#[test]
fn an_acl_counts_while_its_mask_allows_writing() {
    let tree = Tree::new();
    // The version, then a tag, permissions and id for the owner, a user, the group, mask and other.
    let entries = [(1_u32, 6, 0), (2, 6, STRANGER), (4, 4, 0), (0x10, 6, 0), (0x20, 4, 0)];
    let words =
        entries.into_iter().flat_map(|(tag, permissions, id)| [tag | permissions << 16, id]);
    let acl: Vec<u8> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
    xattr::set(tree.at("dir/policy.toml"), ACL, &acl).unwrap();
    assert!(tree.against_stranger("dir/policy.toml").contains("has an ACL"));
    assert_eq!(tree.chmod("dir/policy.toml", 0o644).against_stranger("dir/policy.toml"), "");
}

#[test]
fn a_writable_ancestor_counts_unless_it_is_sticky() {
    let tree = Tree::new();
    assert!(tree.chmod("", 0o777).against_stranger("dir/policy.toml").ends_with("by everyone"));
    assert_eq!(tree.chmod("", 0o1777).against_stranger("dir/policy.toml"), "");
}

#[test]
fn a_sticky_bit_does_not_protect_a_writable_file() {
    let tree = Tree::new();
    tree.chmod("dir/policy.toml", 0o1666);
    assert!(
        tree.against_stranger("dir/policy.toml").ends_with("policy.toml is writable by everyone")
    );
}

#[test]
fn a_hard_link_in_a_shared_directory_is_refused() {
    let tree = Tree::new();
    fs::hard_link(tree.at("dir/policy.toml"), tree.at("planted")).unwrap();
    assert_eq!(tree.against_stranger("planted"), "");
    assert!(tree.chmod("", 0o1777).against_stranger("planted").contains("hard link"));
}

#[test]
fn every_directory_that_a_chain_of_links_passes_through_counts() {
    let tree = Tree::new();
    fs::create_dir(tree.at("between")).unwrap();
    symlink("../dir", tree.at("between/hop")).unwrap();
    symlink(tree.at("between/hop/policy.toml"), tree.at("link")).unwrap();
    assert_eq!(tree.chmod("between", 0o755).against_stranger("link"), "");
    let objection = tree.chmod("between", 0o777).against_stranger("link");
    assert!(objection.ends_with("between is writable by everyone"), "{objection}");
}

#[test]
fn the_file_that_was_opened_must_be_the_one_that_was_cleared() {
    let tree = Tree::new();
    let other = File::create(tree.at("other")).unwrap();
    let trust = Trust::NotWritableBy { uid: STRANGER, groups: Vec::new() };
    let objection = trust.objection(&tree.at("dir/policy.toml"), &other).unwrap();
    assert!(objection.unwrap().contains("was replaced"));
}

#[test]
fn a_broker_trusts_its_own_user_and_a_group_only_if_that_is_private() {
    let tree = Tree::new();
    let path = tree.chmod("dir/policy.toml", 0o664).at("dir/policy.toml");
    let (uid, gid) = path.metadata().map(|file| (file.uid(), file.gid())).unwrap();
    let objection = |trust: Trust| trust.objection(&path, &File::open(&path).unwrap()).unwrap();
    assert_eq!(objection(Trust::RootOrUser { uid, private_group: Some(gid) }), None);
    assert_eq!(objection(Trust::OwnerAndGroup), None);
    let shared_group = objection(Trust::RootOrUser { uid, private_group: None });
    assert!(shared_group.unwrap().ends_with("is writable by its group"));

    let trust = Trust::RootOrUser { uid: STRANGER, private_group: None };
    assert_eq!(
        [0, STRANGER, STRANGER + 1].map(|owner| trust.distrusts(owner)),
        [false, false, true]
    );
}
