//! Profiles that users write, and how profiles are chosen.

use crate::support::model::Model;
use crate::support::runner::in_each_jail;
use crate::support::{Ran, SECRET, World, backends, each_case};
use crate::{assert_kept_secret, assert_prints};

const PROFILE: &str = r#"
[when]
files = ["*.own"]

[places]
SDK.try = ["~/missing", "~/sdk-*"]
SDK.has = "version"

[jail]
read = ["$SDK"]
hide = ["$SDK/login"]
pass = ["OWN_*"]
set.SDK = "$SDK"

[offline]
set.MODE = ["$UNSET", "offline"]
"#;

fn world_with_sdk() -> World {
    let mut world = World::new();
    world.write("sdk-1/notes", "");
    world.write("sdk-2/version", "2\n");
    world.write("sdk-2/login", SECRET);
    world.set("OWN_COLOR", "red");
    world
}

const SCRIPT: &str = "echo $(cat ~/sdk-2/version) ${SDK##*/} $OWN_COLOR $MODE";
const EXPECTED: &str = "2 sdk-2 red offline";

#[test]
fn a_profile_is_chosen_by_the_projects_files_or_by_name() {
    let world = world_with_sdk();
    world.write(".autohand/sandbox-profiles/own.toml", PROFILE);
    assert_prints(&world, &[], SCRIPT, "");
    assert_prints(&world, &["--sandbox-profile", "own"], SCRIPT, EXPECTED);
    world.write("project/services/api/main.own", "");
    assert_prints(&world, &[], SCRIPT, EXPECTED);
    assert_kept_secret(&world, &[], "cat ~/sdk-2/login");
    world.write(".autohand/config.json", r#"{"sandbox": {"profiles": ["rust"]}}"#);
    assert_prints(&world, &[], SCRIPT, "");
}

#[test]
fn a_profile_in_the_workspace_cannot_be_rewritten() {
    let world = world_with_sdk();
    let text = format!("\u{feff}{}", PROFILE.replace('\n', "\r\n"));
    world.write("project/ci/own.toml", &text);
    let flags = ["--sandbox-profile", "ci/own.toml"];
    assert_prints(&world, &flags, SCRIPT, EXPECTED);
    for backend in each_case(backends()) {
        world.jail_with(backend, &flags, "echo >> ci/own.toml; mv ci old; mkdir ci; echo > ci/own.toml");
        assert_eq!(world.read("project/ci/own.toml").as_ref(), Some(&text), "{backend}");
    }
}

#[test]
fn a_bad_profile_stops_the_start_with_its_file_and_line() {
    let world = World::new();
    let refusal = |name| {
        let ran = Ran::of(&mut world.jail_command(backends()[0], &["--sandbox-profile", name], "true"));
        assert_eq!(ran.code, 125, "{ran:#?}");
        ran.stderr
    };
    for (text, message) in each_case([
        ("[jail]\nraed = []\n", "line 2: unknown field `raed`"),
        ("[jail]\nread = [\n  'sdk',\n]\n", "\"sdk\" must start with `/`"),
        ("[jail]\nset.A = '${B'\n", "line 2: in \"${B\": `${` has no closing `}`"),
        ("[[jail.cache]]\nname = '../out'\n", "line 2: \"../out\" must be a relative path"),
        ("\n\n[jail\n", "line 3"),
    ]) {
        world.write("bad.toml", text);
        let error = refusal("../bad.toml");
        assert!(error.contains("bad.toml: line") && error.contains(message), "{error}");
    }
    let chain: String =
        (0..50_000).map(|number| format!("places.P{number}.try = ['$P{}']\n", number + 1)).collect();
    for (text, message) in each_case([
        (chain + "jail.read = ['$P0']", "more than 200 places"),
        ("\n".repeat(5 << 20), "larger than 4 MiB"),
    ]) {
        world.write("bad.toml", text);
        assert!(refusal("../bad.toml").contains(message), "{message}");
    }
    assert!(refusal("rsut").contains("no sandbox profile named \"rsut\"; the profiles are base, browser"));
}

#[test]
fn the_manuals_example_and_every_built_in_profile_start() {
    let world = World::new();
    let (_, example) = include_str!("../../docs/profiles.md").split_once("```toml\n").unwrap();
    world.write("zig.toml", example.split_once("```").unwrap().0);
    let mut flags = vec!["--sandbox-profile=../zig.toml".to_owned()];
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/sandbox-profiles")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        flags.extend(name.strip_suffix(".toml").map(|name| format!("--sandbox-profile={name}")));
    }
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    assert_prints(&world, &flags, "echo $ZIG_OFFLINE $UV_OFFLINE", "1 1");
}

#[test]
fn a_named_profiles_key_goes_through_its_route_and_its_state_is_a_copy() {
    in_each_jail(|world, runner| {
        let provider = Model::new([]);
        world.set("ANTHROPIC_BASE_URL", format!("{}/gateway", provider.address));
        world.write(".claude/CLAUDE.md", "my note");
        world.write(".claude/.credentials.json", SECRET);
        let flags = ["--sandbox-profile", "claude"];
        assert!(runner.run_with(world, &flags, "true").shows("is not set"));
        world.set("ANTHROPIC_API_KEY", SECRET);
        let script = r#"env; cd "$CLAUDE_CONFIG_DIR"; cat CLAUDE.md ~/.claude/.cred*; echo mine >> .claude.json
            curl -s -d {} "$ANTHROPIC_BASE_URL/v1/messages" "$ANTHROPIC_BASE_URL/v1/keys"; touch ~/.claude/hook"#;
        let ran = runner.run_with(world, &flags, script);
        assert!(ran.shows("my note") && !ran.shows(SECRET) && !world.has(".claude/hook"));
        let [request] = &provider.requests()[..] else { panic!("only one path is allowed") };
        assert!(request.head.to_lowercase().contains(&format!("x-api-key: {SECRET}").to_lowercase()));
        assert!(runner.run_with(world, &flags, "cat $CLAUDE_CONFIG_DIR/.claude.json").shows("mine"));
        assert!(!runner.run(world, "cat $XDG_CACHE_HOME/claude/.claude.json").shows("mine"));
    });
}
