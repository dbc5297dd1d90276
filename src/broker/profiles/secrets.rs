//! The names of the files that hold secrets, as the profiles list them.

use std::ffi::OsStr;
use std::path::Path;

use autohand_sandbox::secrets::SecretNames;

use super::schema::{NamePattern, SecretLists};
use crate::base::scrub::ScrubFormat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretKind {
    /// As `File`, and people edit it while their programs run.
    Dotenv,
    /// Masked whatever it holds.
    File,
    /// Masked if it holds a private key.
    Key,
    /// Shown without its tokens.
    Scrubbed(ScrubFormat),
}

#[derive(Clone, Debug, Default)]
pub struct SecretKinds {
    pub names: SecretNames,
    /// One for each pattern.
    kinds: Vec<SecretKind>,
}

impl SecretKinds {
    pub(super) fn of<'a>(lists: impl Iterator<Item = &'a SecretLists> + Clone) -> Self {
        let all =
            |list: fn(&SecretLists) -> &Vec<NamePattern>| lists.clone().flat_map(list).map(|it| it.0.clone());
        let scrubbed = lists.clone().flat_map(|it| &it.scrubbed);
        let (patterns, kinds) = scrubbed
            .map(|(name, format)| (name.0.clone(), SecretKind::Scrubbed(*format)))
            .chain(all(|it| &it.dotenv).map(|name| (name, SecretKind::Dotenv)))
            .chain(all(|it| &it.files).map(|name| (name, SecretKind::File)))
            .chain(all(|it| &it.keys).map(|name| (name, SecretKind::Key)))
            .unzip();
        let (except, copy_endings) = (all(|it| &it.except).collect(), all(|it| &it.copy_endings).collect());
        Self { names: SecretNames { patterns, except, copy_endings }, kinds }
    }

    pub fn of_name(&self, name: &OsStr) -> Option<SecretKind> {
        self.names.find(name).map(|index| self.kinds[index])
    }

    pub fn of_file(&self, path: &Path) -> Option<SecretKind> {
        self.of_name(path.file_name()?)
    }
}

#[cfg(test)]
mod tests {
    use super::SecretKind::{Dotenv, File, Key};

    #[test]
    fn the_built_in_lists_tell_secrets_from_templates_and_code() {
        let secrets = super::super::built_in_secrets().unwrap();
        for (names, kind) in [
            (
                ".env .ENV .env.local .env.example.local .env.bak .env~ #.env# .env.swp .env_20260101",
                Some(Dotenv),
            ),
            ("prod.env .prod.env.swp .dev.vars .dev_20260101120000.vars .env___jb_tmp___", Some(Dotenv)),
            (
                ".envrc terraform.tfstate.backup prod.auto.tfvars master.key example.com.key gha-creds-1a.json",
                Some(File),
            ),
            ("id_rsa id_ed25519_work key.PEM deploy_key", Some(Key)),
            (
                ".env.example .env.Sample .env.local.template .env.test-example .env.example~ example.env",
                None,
            ),
            ("env env.py id_rsa.pub id_generator.rs key.rs .environment package.json ~ #", None),
        ] {
            names.split(' ').for_each(|name| assert_eq!(secrets.of_name(name.as_ref()), kind, "{name}"));
        }
    }
}
