//! What the user can do about a backend that does not start.

use std::fs;
use std::path::Path;

use autohand_sandbox::Cause;

pub fn for_this_machine(cause: &Cause) -> String {
    let in_container = ["/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"]
        .iter()
        .any(|marker| Path::new(marker).exists());
    remedy(cause, in_container, &|path| fs::read_to_string(path).unwrap_or_default())
}

fn remedy(cause: &Cause, in_container: bool, read: &dyn Fn(&str) -> String) -> String {
    let sysctl_is =
        |name: &str, value| read(&format!("/proc/sys/{}", name.replace('.', "/"))).trim() == value;
    match cause {
        Cause::OtherSystem | Cause::ForeignWorkspace => "Use --sandbox-backend auto.".into(),
        Cause::InSandbox => "Start it from a terminal that has none.".into(),
        Cause::ListenerTaken if read("/proc/sys/kernel/osrelease").to_lowercase().contains("microsoft") => {
            "WSL takes it for mirrored networking. Set `networkingMode=nat` under `[wsl2]` in \
             %UserProfile%\\.wslconfig, and run `wsl --shutdown`."
                .into()
        }
        Cause::ListenerTaken => {
            "An outer sandbox or container runtime holds it. Start autohand outside that, or in a container \
             of runc or crun with the default seccomp profile."
                .into()
        }
        Cause::NoListener => {
            "gVisor and WSL 1 have none. Use Linux 5.12 or later: a container of runc or crun, WSL 2, or a \
             virtual machine."
                .into()
        }
        Cause::NotInstalled => match install_command(&read("/etc/os-release")) {
            Some(command) => format!("Install it with `{command}`."),
            None => "Install your distribution's bubblewrap package.".into(),
        },
        Cause::NoNamespaces(_) if in_container => {
            "Containers forbid them by default. The landlock backend needs none: leave the container \
             as it is and use --sandbox-backend auto."
                .into()
        }
        // There, creating the namespace succeeds and using it fails.
        Cause::NoNamespaces(_) | Cause::Failed(_)
            if sysctl_is("kernel.apparmor_restrict_unprivileged_userns", "1") =>
        {
            "AppArmor restricts user namespaces here. Allow them for bubblewrap with `sudo apt install \
             apparmor-profiles && sudo install -m 644 \
             /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo \
             apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`, or use the landlock backend."
                .into()
        }
        Cause::NoNamespaces(_) if sysctl_is("kernel.unprivileged_userns_clone", "0") => {
            "Allow them with `sudo sysctl kernel.unprivileged_userns_clone=1`, or use the landlock backend."
                .into()
        }
        Cause::NoNamespaces(_) if sysctl_is("user.max_user_namespaces", "0") => {
            "Allow them with `sudo sysctl user.max_user_namespaces=10000`, or use the landlock backend."
                .into()
        }
        Cause::NoNamespaces(_) => {
            "An outer sandbox or container forbids them; the landlock backend needs none.".into()
        }
        Cause::NoLandlock(_) => {
            "Use Linux 5.19 or later with `landlock` in its `lsm=` list (and Docker 23 or later), or \
             install bubblewrap."
                .into()
        }
        Cause::Failed(_) if ["2", "3"].iter().any(|level| sysctl_is("kernel.yama.ptrace_scope", level)) => {
            "The supervisor reads its children's memory, which needs `sudo sysctl \
             kernel.yama.ptrace_scope=1`."
                .into()
        }
        Cause::Failed(_) => "`autohand sandbox check` shows the state of every backend.".into(),
    }
}

fn install_command(os_release: &str) -> Option<&'static str> {
    let values =
        os_release.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
    values.flat_map(|value| value.trim_matches(['"', '\'']).split(' ')).find_map(|family| match family {
        "debian" | "ubuntu" => Some("sudo apt install bubblewrap"),
        "fedora" | "rhel" | "centos" => Some("sudo dnf install bubblewrap"),
        "arch" => Some("sudo pacman -S bubblewrap"),
        "alpine" => Some("sudo apk add bubblewrap"),
        "suse" | "opensuse" => Some("sudo zypper install bubblewrap"),
        "gentoo" => Some("sudo emerge sys-apps/bubblewrap"),
        "nixos" => Some("nix-env -iA nixos.bubblewrap"),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_machine_with(file: &str, contents: &str, cause: &Cause) -> String {
        remedy(cause, false, &|path| if path.ends_with(file) { contents.into() } else { String::new() })
    }

    #[test]
    fn names_the_package_manager_of_the_distribution_or_its_family() {
        for (os_release, command) in [
            ("NAME=\"Ubuntu\"\nID=ubuntu\nID_LIKE=debian\n", "apt install"),
            ("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n", "dnf install"),
            ("ID=manjaro\nID_LIKE=arch\n", "pacman -S"),
            ("ID=unheard-of\nVERSION_ID=debian\n", "your distribution's"),
        ] {
            assert!(on_machine_with("os-release", os_release, &Cause::NotInstalled).contains(command));
        }
    }

    #[test]
    fn names_what_holds_the_listener() {
        let on = |release| on_machine_with("osrelease", release, &Cause::ListenerTaken);
        assert!(on("6.6.87.2-microsoft-standard-WSL2\n").contains("networkingMode=nat"));
        assert!(on("6.12.0-1-amd64\n").contains("outer sandbox"));
    }

    #[test]
    fn names_what_forbids_namespaces() {
        let cause = Cause::NoNamespaces("EPERM".into());
        assert!(on_machine_with("apparmor_restrict_unprivileged_userns", "1\n", &cause).contains("AppArmor"));
        assert!(on_machine_with("max_user_namespaces", "0\n", &cause).contains("max_user_namespaces="));
        assert!(remedy(&cause, true, &|_| String::new()).contains("Containers"));
    }
}
