//! Tools see their settings, and nobody sees the tokens beside them.

use crate::support::{SECRET, World, backends, each_case, on_macos, skip};
use crate::{assert_kept_secret, assert_prints, share_rustup};

/// Prints every file that a variable names, and the variables themselves.
const EVERY_COPY: &str =
    r#"env; for value in $(env | cut -d= -f2-); do test -f "$value" && cat "$value"; done"#;

#[test]
fn npm_keeps_its_registry_without_the_token() {
    let world = World::new();
    let npmrc =
        format!("\u{feff}@own:registry=https://npm.example/\r\n//npm.example/:_authToken={SECRET}\r\n");
    world.write(".npmrc", npmrc);
    assert_kept_secret(&world, &[], &format!("cat ~/.npmrc; {EVERY_COPY}"));
    assert_prints(&world, &[], "npm config get @own:registry", "https://npm.example/");
}

#[test]
fn pip_keeps_its_index_without_the_login() {
    let world = World::new();
    world.write(
        ".config/pip/pip.conf",
        format!("[global]\nindex-url = https://me:{SECRET}@pypi.example/simple\n"),
    );
    assert_kept_secret(&world, &[], &format!("cat ~/.config/pip/pip.conf; {EVERY_COPY}"));
    assert_prints(&world, &[], "grep -o 'https.*' $PIP_CONFIG_FILE", "https://pypi.example/simple");
}

#[test]
fn cargo_reads_its_config_once_in_either_home() {
    let mut world = World::new();
    share_rustup(&mut world);
    let config = format!("[alias]\nwho = ['version']\n[registries.own]\ntoken = '{SECRET}'\n");
    world.write(".cargo/config.toml", config);
    world.write(".cargo/credentials.toml", format!("[registry]\ntoken = '{SECRET}'\n"));
    world.write("../elsewhere/notes", "");
    // Cargo joins lists, and `cargo version version` is an error.
    for cwd in each_case([world.project.clone(), world.home.with_file_name("elsewhere")]) {
        world.cwd = cwd;
        for flags in each_case([&[][..], &["--sandbox-network", "on"]]) {
            // With no stand-ins, a config with a token is left out.
            assert_prints(&world, flags, "cargo who | cut -c1-5", if on_macos() { "" } else { "cargo" });
            assert_kept_secret(&world, flags, "cat {~/.cargo,$CARGO_HOME}/{config,credentials}.toml");
        }
    }
}

#[test]
fn maven_and_gradle_keep_their_settings_without_the_passwords() {
    let world = World::new();
    world.write("project/pom.xml", "");
    world.write("project/build.gradle", "");
    let server = format!("<servers><server><id>a</id><password>{SECRET}</password></server></servers>");
    let mirror = "<mirrors><mirror><url>https://maven.example/</url></mirror></mirrors>";
    world.write(".m2/settings.xml", format!("<settings>{server}{mirror}</settings>"));
    world.write(".gradle/gradle.properties", format!("org.gradle.workers.max=3\ndeployLogin={SECRET}\n"));
    assert_kept_secret(&world, &[], "cat ~/.m2/settings.xml {~/.gradle,$GRADLE_USER_HOME}/gradle.properties");
    let script = "grep -c maven.example ~/.m2/settings.xml; cat $GRADLE_USER_HOME/gradle.properties";
    if on_macos() {
        return skip("macOS has no stand-ins");
    }
    assert_prints(&world, &[], script, "1\norg.gradle.workers.max=3");
}

#[test]
fn a_config_that_does_not_parse_is_empty_and_named() {
    let world = World::new();
    world.write(".cargo/config.toml", format!("[registry]\ntoken = {SECRET}\n"));
    assert_kept_secret(&world, &[], "cat ~/.cargo/config.toml");
    let ran = world.jail(backends()[0], "true");
    assert!(ran.stderr.contains(".cargo/config.toml: line 2: not valid TOML"), "{ran:#?}");
}

#[test]
fn a_config_in_a_granted_folder_is_scrubbed_even_if_its_profile_is_not_chosen() {
    let mut world = World::new();
    world.write(".m2/settings.xml", format!("<settings><password>{SECRET}</password></settings>"));
    world.write(".autohand/config.json", r#"{"sandbox": {"profiles": []}}"#);
    world.put_first_on_path(".m2");
    assert_kept_secret(&world, &[], "cat ~/.m2/settings.xml");
}

#[test]
fn variables_pass_without_their_logins() {
    let mut world = World::new();
    world.set("PIP_INDEX_URL", format!("https://me:{SECRET}@pypi.example/simple"));
    world.set("https_proxy", format!("me:{SECRET}@proxy.example:3128"));
    world.set("JAVA_TOOL_OPTIONS", format!("-Dhttp.proxyPassword={SECRET}"));
    world.set("GIT_AUTHOR_TOKEN", SECRET);
    world.set("CARGO_REGISTRIES_OWN_TOKEN", SECRET);
    world.set("LC_HIDING", SECRET);
    world.set("LC_TIME", "C");
    let online = ["--sandbox-network", "on"];
    assert_kept_secret(&world, &online, "env");
    let expected = "https://pypi.example/simple proxy.example:3128 C";
    assert_prints(&world, &online, "echo $PIP_INDEX_URL $https_proxy $LC_TIME", expected);
}
