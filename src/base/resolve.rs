//! Resolves a path and remembers the symlinks on the way.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::files;

const MAX_LINKS: usize = 40;

#[derive(Debug)]
pub struct ResolvedPath {
    /// Has no link in it, and is spelled as the kernel spells it. Its last parts need not exist.
    pub end: PathBuf,
    /// Each link that was followed, and where it finally leads.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl ResolvedPath {
    pub fn to(path: &Path) -> io::Result<Self> {
        Self::following(path, &|_| true)
    }

    /// A link that is not to be followed counts as a plain name, and stays in `end`.
    pub fn following(path: &Path, follows: &dyn Fn(&Path) -> bool) -> io::Result<Self> {
        let has_no_link = autohand_sandbox::has_no_symlink(path);
        let read_link = |step: &Path| step.read_link().ok().filter(|_| follows(step));
        let mut resolved = Self::by(path, if has_no_link { &|_| None } else { &read_link })?;
        if follows(&resolved.end) {
            resolved.end = autohand_sandbox::as_stored(&resolved.end);
        }
        Ok(resolved)
    }

    /// `read_link` is called for every component, and is the only access to the file system.
    pub fn by(path: &Path, read_link: &dyn Fn(&Path) -> Option<PathBuf>) -> io::Result<Self> {
        let mut resolved = Self { end: "/".into(), links: Vec::new() };
        resolved.follow(path, read_link, &mut { MAX_LINKS }).map(|()| resolved)
    }

    /// The first link that lies in one of `folders`, where a jail could have put it.
    pub fn link_within(&self, folders: &[PathBuf]) -> Option<&Path> {
        self.links.iter().map(|(link, _)| link.as_path()).find(|link| files::is_within_any(link, folders))
    }

    fn follow(
        &mut self,
        path: &Path,
        read_link: &dyn Fn(&Path) -> Option<PathBuf>,
        links_left: &mut usize,
    ) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::RootDir => self.end = "/".into(),
                Component::ParentDir => drop(self.end.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    self.end.push(name);
                    if let Some(target) = read_link(&self.end) {
                        *links_left = links_left.checked_sub(1).ok_or(rustix::io::Errno::LOOP)?;
                        let link = self.end.clone();
                        self.end.pop();
                        self.follow(&target, read_link, links_left)?;
                        self.links.push((link, self.end.clone()));
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn relative_path() -> impl Strategy<Value = String> {
        let names = prop::sample::select(["a", "b", "c", "x", "y", ".", ".."].as_slice());
        prop::collection::vec(names, 1..5).prop_map(|names| names.join("/"))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn ends_where_the_kernel_does_and_reports_every_link(
            targets in prop::collection::vec((relative_path(), any::<bool>()), 4),
            paths in prop::collection::vec(relative_path(), 20),
        ) {
            let scratch = tempfile::tempdir().unwrap();
            let top = scratch.path().canonicalize().unwrap().join("1/2/3/4");
            std::fs::create_dir_all(top.join("a/b/c")).unwrap();
            for (link, (target, is_absolute)) in ["x", "y", "a/x", "a/b/y"].iter().zip(targets) {
                let target = if is_absolute { top.join(target) } else { target.into() };
                std::os::unix::fs::symlink(target, top.join(link)).unwrap();
            }
            for path in paths.iter().map(|path| top.join(path)) {
                let step_by_step = ResolvedPath::by(&path, &|step| step.read_link().ok());
                prop_assert_eq!(ResolvedPath::to(&path).ok().map(|it| it.links), step_by_step.ok().map(|it| it.links));
                let Ok(real) = path.canonicalize() else { continue };
                let resolved = ResolvedPath::to(&path).unwrap();
                prop_assert_eq!(&resolved.end, &real);
                prop_assert_eq!(resolved.links.is_empty(), autohand_sandbox::open_without_symlinks(&path).is_ok());
                for (link, end) in &resolved.links {
                    prop_assert_eq!(&link.canonicalize().unwrap(), end);
                }
            }
        }
    }
}
