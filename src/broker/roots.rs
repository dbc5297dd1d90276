//! Folders that may never be writable as a whole. There is no override.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::base::host::Host;

/// Projects may live below these. A `*` stands for any name, and a `?` for a drive letter.
const NEVER_WRITABLE: &str = "/usr /usr/local /usr/src /usr/local/src /usr/share /usr/local/share /opt \
    /opt/homebrew /srv /tmp /var /var/tmp /var/lib /var/log /var/cache /var/mail /var/spool /var/opt \
    /var/local /run /run/user /run/user/* /run/media /run/media/* /mnt /media /nix /gnu /snap /dev/shm \
    /Applications /Library /Library/* /Volumes /Network /cores /private /private/tmp /private/var /private/var/tmp \
    /private/var/lib /private/var/log /private/var/mail /private/var/spool /private/var/folders \
    /private/var/folders/* /private/var/folders/*/* /private/var/folders/*/*/* /opt/local";
/// Nothing below these is a project.
const SYSTEM_TREES: &str = "/bin /sbin /lib /lib32 /lib64 /libx32 /etc /boot /efi /proc /sys /dev /usr/bin \
    /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include /usr/local/bin /usr/local/sbin \
    /usr/local/lib /usr/local/etc /var/spool/cron /run/systemd /nix/store /gnu/store /System /private/etc \
    /private/var/db /private/var/run /private/var/at /private/var/select /Library/Apple /Library/Developer \
    /Library/Frameworks /Library/Keychains /Library/LaunchAgents /Library/LaunchDaemons /Library/Preferences \
    /opt/homebrew/bin /opt/homebrew/sbin /opt/homebrew/lib /opt/homebrew/etc /opt/homebrew/Cellar /usr/local/Cellar";
const HOMES: &str = "/root /home /home/* /var/home /var/home/* /Users /Users/* /private/var/root \
    /Volumes/*/Users /Volumes/*/Users/*";
const WINDOWS_FOLDERS: &str = "/mnt/? /mnt/?/Users /mnt/?/Users/* /mnt/?/Users/*/AppData /mnt/wsl /mnt/wslg";
const WINDOWS_TREES: [&str; 4] =
    ["/mnt/?/Windows", "/mnt/?/Program Files", "/mnt/?/Program Files (x86)", "/mnt/?/ProgramData"];
/// In the user's home: these hold logins, or programs that start by themselves.
const PRIVATE_FOLDERS: &str = ".ssh .gnupg .aws .azure .kube .docker .config .local .local/share Library \
    Library/Keychains Library/LaunchAgents Library/Preferences";

/// `folder` must be resolved. `role` is how the user named it, such as "the workspace".
pub fn refuse_if_dangerous(folder: &Path, role: &str, host: &Host) -> Result<()> {
    let account_home = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.dir);
    let mut homes: Vec<PathBuf> = [host.home.clone()].into_iter().chain(account_home).map(resolved).collect();
    homes.dedup();
    match danger(folder, &homes, &resolved(host.autohand_home.clone())) {
        Some(what) => {
            bail!("refusing {} as {role}: it is {what}. Use a project's own folder", folder.display())
        }
        None => Ok(()),
    }
}

pub fn is_system_folder(folder: &Path) -> bool {
    folder.parent().is_none()
        || NEVER_WRITABLE.split(' ').any(|pattern| is(folder, pattern))
        || !folder.starts_with("/dev/shm")
            && SYSTEM_TREES.split(' ').any(|pattern| is_within(folder, pattern))
}

fn danger(folder: &Path, homes: &[PathBuf], autohand_home: &Path) -> Option<&'static str> {
    let is_private =
        |home: &PathBuf| PRIVATE_FOLDERS.split(' ').any(|name| folder == resolved(home.join(name)));
    Some(if folder.parent().is_none() {
        "the root of the file system"
    } else if is_system_folder(folder) {
        "a system folder"
    } else if homes.iter().any(|home| home == folder) || HOMES.split(' ').any(|pattern| is(folder, pattern)) {
        "a home folder"
    } else if homes.iter().any(|home| home.starts_with(folder)) {
        "a parent of your home folder"
    } else if WINDOWS_FOLDERS.split(' ').any(|pattern| is(folder, pattern))
        || WINDOWS_TREES.iter().any(|pattern| is_within(folder, pattern))
    {
        "a Windows drive, home or system folder"
    } else if folder.starts_with(autohand_home) {
        "where autohand keeps its settings"
    } else if homes.iter().any(is_private) {
        "where your logins and settings are kept"
    } else {
        return None;
    })
}

fn resolved(path: PathBuf) -> PathBuf {
    // Most of these paths are absent, which one call can tell.
    if path.exists() { path.canonicalize().unwrap_or(path) } else { path }
}

fn is_within(folder: &Path, pattern: &str) -> bool {
    folder.ancestors().any(|ancestor| is(ancestor, pattern))
}

/// Windows and macOS ignore letter case.
fn is(folder: &Path, pattern: &str) -> bool {
    let pattern = Path::new(pattern);
    folder.iter().count() == pattern.iter().count()
        && folder.iter().zip(pattern).all(|(name, wanted)| match wanted.as_encoded_bytes() {
            b"*" => true,
            b"?" => matches!(name.as_encoded_bytes(), [letter] if letter.is_ascii_alphabetic()),
            _ => name.eq_ignore_ascii_case(wanted),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_refused(folder: &str) -> bool {
        danger(Path::new(folder), &["/data/people/dev".into()], Path::new("/data/people/dev/.autohand"))
            .is_some()
    }

    #[test]
    fn refuses_roots_homes_and_system_folders() {
        let refused = "/ /etc /etc/nginx /usr /usr/local /usr/bin /usr/lib/x /var /var/lib /tmp /dev /dev/shm /proc/1 \
            /root /home /home/other /Users/other /data /data/people /data/people/dev /data/people/dev/.ssh \
            /data/people/dev/.autohand/skills /mnt/c /mnt/C /mnt/d/users/Dev /mnt/c/Windows/System32 /run/user/1000 \
            /System/Volumes/Data/Users/dev/app /users/Dev /Volumes /Volumes/Old/Users/dev /Library/LaunchDaemons \
            /private/var/tmp /private/var/folders/ab/cd/T /opt/homebrew/bin /data/people/dev/Library/LaunchAgents";
        for folder in refused.split_whitespace() {
            assert!(is_refused(folder), "{folder}");
        }
    }

    #[test]
    fn accepts_the_places_where_projects_live() {
        let accepted = "/usr/src/app /usr/app /var/lib/jenkins/workspace/x /tmp/x /app /workspace /opt/app /srv/site \
            /var/www /home/other/project /data/people/dev/project /data/people/dev/.config/nvim /data/people/developer \
            /mnt/c/Users/Dev/project /mnt/c/src /mnt/data /dev/shm/build /etcetera /Users/other/app /Volumes/Code \
            /private/tmp/x /private/var/folders/ab/cd/T/x /Library/WebServer/Documents /opt/homebrew/var/www";
        for folder in accepted.split_whitespace() {
            assert!(!is_refused(folder), "{folder}");
        }
    }
}
