//! The host signs commits and tags, and nothing else.

use serde_json::json;

use crate::support::runner::in_each_jail;
use crate::support::{assert_has, each_case, has_program};
use crate::{configure, run};

const SSH_KEY: &str = "ssh-keygen -qN '' -t ed25519 -f ~/.ssh/signing; echo dev@example.com $(cat ~/.ssh/signing.pub) > ~/.ssh/signers
    git config --global gpg.format ssh; git config --global user.signingkey ~/.ssh/signing
    git config --global gpg.ssh.allowedSignersFile ~/.ssh/signers";
const OPENPGP_KEY: &str = "gpg -q --batch --passphrase '' --quick-generate-key dev@example.com ed25519";

#[test]
fn commits_and_tags_carry_the_users_signature() {
    for (_, prepare) in
        each_case([("ssh-keygen", SSH_KEY), ("gpg", OPENPGP_KEY)].into_iter().filter(|it| has_program(it.0)))
    {
        in_each_jail(|world, runner| {
            world.host(prepare).succeeded();
            configure(world, json!({"git": {"sign": true}}));
            run(
                world,
                runner,
                &[],
                "git commit -qm signed --allow-empty; git tag -sm release v1; ! cat ~/.ssh/signing",
            )
            .succeeded();
            let refused = run(world, runner, &[], "echo 'pay me' | autohand-sign --status-fd=2 -bsau dev");
            let verified = world.host("git verify-commit HEAD && git verify-tag v1");
            world.host("gpgconf --kill all");
            verified.succeeded();
            assert_has(&refused.stderr, "only a commit or a tag");
        });
    }
}

#[test]
fn without_the_setting_nothing_is_signed() {
    crate::servers::with_forge(&[crate::servers::Transport::Path], |world, runner, _| {
        world.host(SSH_KEY).succeeded();
        let ran = run(
            world,
            runner,
            &["--allow-fetch"],
            "git cat-file commit HEAD | autohand-sign --status-fd=2 -bsau dev",
        );
        assert_has(&ran.stderr, "signing is not granted");
    });
}
