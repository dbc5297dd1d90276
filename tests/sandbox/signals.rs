//! A signal does to a supervised call what it does without a sandbox.

use crate::support::runner::{python, script_works};
use crate::support::{on_macos, skip};

#[cfg(target_arch = "x86_64")]
const TICKING: &str = "import os, signal, socket, threading
signal.signal(signal.SIGALRM, lambda *_: None)
def work(name):
    for _ in range(1500):
        os.mkdir(name); os.chmod(name, 0o700); os.rmdir(name); os.kill(os.getpid(), 0); socket.socket().close()
def ticking(run): signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003); run(); signal.setitimer(signal.ITIMER_REAL, 0)";

#[test]
#[cfg(target_arch = "x86_64")]
fn a_quick_call_is_not_interrupted() {
    script_works("", &python(&format!("{TICKING}\nticking(lambda: work('a'))")));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_quick_call_in_a_thread_or_a_child_is_not_interrupted() {
    let program = "import concurrent.futures
def in_thread():
    def unblocked(): signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM]); work('b')
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]); concurrent.futures.ThreadPoolExecutor().submit(unblocked).result()
if os.fork() == 0: ticking(lambda: work('a')); os._exit(0)
ticking(in_thread); assert os.wait()[1] == 0";
    script_works("", &python(&format!("{TICKING}\n{program}")));
}

#[test]
fn a_call_that_waits_is_interrupted() {
    let program = "import os, signal
def give_up(*_): raise TimeoutError
signal.signal(signal.SIGALRM, give_up); os.mkfifo('pipe')
for wait in [lambda: open('pipe'), lambda: open('pipe', 'w'), lambda: os.read(os.pipe()[0], 1)]:
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try: wait(); assert False
    except TimeoutError: pass";
    script_works("", &python(program));
}

#[test]
fn a_process_with_a_handler_can_be_stopped_continued_and_debugged() {
    if on_macos() {
        return skip("on macOS the jail cannot trace");
    }
    let program = "import ctypes, os, signal
c = ctypes.CDLL(None); signal.signal(signal.SIGALRM, lambda *_: None)
pid = os.fork()
if pid == 0: os.kill(os.getpid(), signal.SIGSTOP); os._exit(7)
assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
os.kill(pid, signal.SIGCONT); assert os.WEXITSTATUS(os.waitpid(pid, 0)[1]) == 7
pid = os.fork()
if pid == 0: os._exit(c.ptrace(0, 0, 0, 0))
assert os.waitpid(pid, 0)[1] == 0
pid = os.fork()
if pid == 0: signal.pause()
assert c.ptrace(16, pid, 0, 0) == 0 and os.WIFSTOPPED(os.waitpid(pid, 0)[1])
os.kill(pid, signal.SIGKILL)";
    script_works("", &python(program));
}
