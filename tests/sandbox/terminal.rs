//! `sandbox run` on a terminal. Python plays the user at a real pseudo-terminal.

use crate::judge::{Runner, USER, at_terminal, holds, works};
use crate::support::{Ran, World};

#[test]
fn a_repl_works_and_ctrl_c_reaches_it() {
    works(|world, runner| {
        let user = "see('>>> '); type('import time; print(6 * 7); time.sleep(60)\\r'); see('42'); time.sleep(0.2); type('\\x03')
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
        let user = "see('$ '); type('sh -c \"echo st\"\"arted; exec sleep 60\"\\r'); see('started'); time.sleep(0.3); type('\\x1a'); see('Stopped')
type('kill -9 %1; wait; exit 5\\r'); time.sleep(0.3); type('exit 5\\r'); assert status() == 5";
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
    let inner = runner.command(world, &[], "");
    let words = std::iter::once(inner.get_program()).chain(inner.get_args()).take(inner.get_args().len());
    let script = format!("wrapper=(\"$@\"); run() {{ \"${{wrapper[@]}}\" \"$@\"; }}\n{line}");
    Ran::of(
        world
            .command("python3")
            .args(["-c", &format!("{USER}{user}"), "bash", "-c", &script, "-"])
            .args(words),
    )
}

#[test]
fn a_pager_gets_its_keys_and_a_password_is_not_echoed() {
    works(|world, runner| {
        let pager = "echo text | run 'cat; read -rn1 key < /dev/tty; echo got-$key'";
        in_script(world, runner, pager, "see('text'); time.sleep(0.5); type('q'); see('got-q')").succeeded();
        let prompt = "word=$(run 'read -rsp Password: word; echo $word'); echo length-${#word}";
        let user = "see('Password:'); time.sleep(0.5); type('hunter2\\r'); time.sleep(0.5)
screen += os.read(master, 4096); assert b'hunter2' not in screen; see('length-7'); status(); assert termios.tcgetattr(terminal) == modes";
        in_script(world, runner, prompt, user).succeeded();
    });
}

#[test]
fn ctrl_c_stops_the_script_around_it() {
    works(|world, runner| {
        let user = "see('started'); time.sleep(0.3); type('\\x03'); assert status() == -2";
        in_script(world, runner, "run 'echo started; exec sleep 20'; exit 0", user).succeeded();
    });
}
