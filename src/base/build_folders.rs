//! The names of folders for dependencies and build output.

/// Nobody keeps their own work under these names.
#[rustfmt::skip]
pub const ALWAYS: &[&str] = &[
    "node_modules", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".gradle", ".parcel-cache",
];

/// People also keep results under these names.
#[rustfmt::skip]
pub const OFTEN: &[&str] = &[
    "target", "build", "_build", ".build", "dist", "out", "obj", "vendor", "deps", "Pods", ".venv", "venv",
    "site-packages", ".next", ".nuxt", ".svelte-kit", ".turbo", ".cache", "coverage", ".dart_tool", ".zig-cache",
    ".terraform",
];

pub fn names() -> impl Iterator<Item = &'static str> {
    ALWAYS.iter().chain(OFTEN).copied()
}
