//! The changed files that a reviewer should read first. They are known by their names alone.

use std::path::Path;

use crate::base::wildcard;

/// Files and folders, in lower case. With them a check can be made to pass.
const TESTS: &str = "test tests testing testdata __tests__ __snapshots__ __mocks__ spec specs e2e fixtures test_* tests.* test.* *_test.* \
    *_tests.* *.test.* *.tests *.spec.* *_spec.* *.snap *.bats *.feature conftest.py pytest.ini tox.ini jest.config.* \
    vitest.config.* playwright.config.* .mocharc* .rspec phpunit.xml* nextest.toml";
/// As in `ParserTest.java`, which `Latest.java` is not.
const TEST_CLASSES: [&str; 3] = ["*Test.*", "*Tests.*", "*IT.*"];

/// What an install, a build, a commit or a CI job runs, or takes its code from.
const RUN_LATER: &str = "package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml .pnpmfile.* yarn.lock bun.lock* \
    .npmrc .yarnrc* .yarn binding.gyp *.config.js *.config.ts *.config.mjs *.config.cjs *.config.mts node_modules \
    build.rs cargo.toml cargo.lock .cargo rust-toolchain* \
    setup.py setup.cfg pyproject.toml requirements*.txt pipfile* uv.lock poetry.lock *.pth conftest.py sitecustomize.py noxfile.py tox.ini \
    go.mod go.work gemfile* *.gemspec rakefile composer.json pom.xml .mvn mvnw *.gradle *.gradle.kts gradle gradlew *.csproj *.props *.targets \
    makefile* gnumakefile *.mk cmakelists.txt *.cmake meson.build configure* justfile taskfile.y*ml *.bzl build.bazel *.nix *.tf \
    dockerfile* *.dockerfile containerfile *compose*.y*ml .devcontainer vagrantfile *.sh *.bash *.ps1 \
    .github .gitlab-ci.yml .gitlab .circleci .buildkite .forgejo .gitea jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml \
    .travis.yml .drone.yml .woodpecker* action.y*ml .ci \
    .husky .githooks .pre-commit-config.yaml lefthook* .lefthook* .gitattributes .gitmodules .envrc mise.toml .mise.toml .vscode";

pub fn is_test(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    has_part(path, TESTS) || TEST_CLASSES.iter().any(|pattern| wildcard::matches_name(pattern, name))
}

pub fn runs_on_host(path: &Path) -> bool {
    has_part(path, RUN_LATER)
}

fn has_part(path: &Path, patterns: &str) -> bool {
    path.iter()
        .map(|part| part.to_ascii_lowercase())
        .any(|part| patterns.split_whitespace().any(|it| wildcard::matches_name(it, &part)))
}
