//! `sandbox run` on a terminal. Python plays the user at a real pseudo-terminal.

use crate::support::runner::{Runner, USER, at_terminal, holds, works};
use crate::support::{Ran, World};

#[test]
fn a_repl_works_and_ctrl_c_reaches_it() {
    works(|world, runner| {
        let user = "see('>>> '); type('import time; print(6 * 7); any(time.sleep(0.05) for _ in range(999))\\r'); see('42'); type('\\x03')
see('KeyboardInterrupt'); see('>>> '); type('exit(3)\\r')
assert status() == 3 and termios.tcgetattr(terminal) == modes";
        at_terminal(world, runner, "exec python3 -q", user).succeeded();
    });
}

#[test]
fn the_size_is_the_users_and_follows_a_resize() {
    works(|world, runner| {
        let script = "stty size; trap 'stty size < /dev/tty; exit' WINCH; echo ready > /dev/stdout; while sleep 0.05; do :; done";
        at_terminal(
            world,
            runner,
            script,
            "see('31 101'); see('ready'); resize(40, 120); see('40 120'); assert status() == 0",
        )
        .succeeded();
    });
}

#[test]
fn an_interactive_shell_has_job_control() {
    works(|world, runner| {
        let user = "see('$ '); type('sh -c \"echo st\"\"arted; exec sleep 60\"\\r'); see('started'); type('\\x1a'); see('Stopped')
type('kill -9 %1; disown -a; exit 5\\r'); assert status() == 5";
        at_terminal(world, runner, "PS1='$ ' exec bash --norc -i", user).succeeded();
    });
}

#[test]
fn the_users_own_terminal_is_out_of_reach() {
    holds(|world, runner| {
        let script = "exec 3<> $(cat terminal) && stty rows 7 <&3; echo done";
        let user = "see('done'); status(); print(struct.unpack('4H', fcntl.ioctl(master, termios.TIOCGWINSZ, bytes(8)))[0])";
        at_terminal(world, runner, script, user).succeeded().stdout == "7\n"
    });
}

/// Runs `line` in a script at the terminal, with `run` standing for the wrapper and `bash -c`.
fn in_script(world: &World, runner: Runner, line: &str, user: &str) -> Ran {
    let mut python = world.command("python3");
    Ran::of(python.args(["-c", &format!("{USER}{user}"), "bash"]).args(runner.bash_arguments(world, line)))
}

#[test]
fn a_pager_gets_its_keys_and_a_password_is_not_echoed() {
    works(|world, runner| {
        let pager = "echo text | run 'cat; read -rn1 key < /dev/tty; echo got-$key'";
        in_script(
            world,
            runner,
            pager,
            "see('text'); wait_until_off(termios.ICANON); type('q'); see('got-q')",
        )
        .succeeded();
        let prompt = "word=$(run 'read -rsp Password: word; echo $word'); echo length-${#word}";
        let user = "see('Password:'); wait_until_off(termios.ECHO); type('hunter2\\r')
assert b'hunter2' not in see('length-7'); status(); assert termios.tcgetattr(terminal) == modes";
        in_script(world, runner, prompt, user).succeeded();
    });
}

#[test]
fn ctrl_c_stops_the_script_around_it() {
    works(|world, runner| {
        // The reply shows that the shell, which could lose the signal in its exec, has been replaced.
        let user = "see('started'); type('ping\\r'); see('pong'); type('\\x03'); assert status() == -2";
        in_script(world, runner, "run 'echo started; exec sed s/ping/pong/'; exit 0", user).succeeded();
    });
}
