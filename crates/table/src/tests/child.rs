//! A forked process, and a line to it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Once, OnceLock};

/// A child that uses more seconds of CPU than this hangs.
const CPU_LIMIT: u64 = 600;

pub struct Child {
    pub pid: libc::pid_t,
    line: Line,
    status: Option<libc::c_int>,
}

/// One end of a socket.
pub struct Line(UnixStream);

impl Line {
    /// What is sent to the dead is lost.
    pub fn send(&mut self, number: u64) {
        let _ = self.0.write_all(&number.to_le_bytes());
    }

    /// `None` once the other end is gone.
    pub fn receive(&mut self) -> Option<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
    }
}

/// Ends this process with SIGKILL after so many seconds of CPU.
pub fn limit_cpu(seconds: u64) {
    let limit = rustix::process::Rlimit { current: Some(seconds), maximum: Some(seconds) };
    rustix::process::setrlimit(rustix::process::Resource::Cpu, limit).unwrap();
}

fn exit(status: libc::c_int) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}

impl Child {
    /// A panic in `work` ends the child at once, and its message is sent down the line.
    pub fn fork(work: impl FnOnce(&mut Line)) -> Self {
        // Not set in the child, which would wait for ever if another test was panicking at the fork.
        static HOOK: Once = Once::new();
        static COMPLAINTS: OnceLock<UnixStream> = OnceLock::new();
        // No child of another test must get the child's end, or it would outlast the child.
        static FORKING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let forking = FORKING.lock();
        HOOK.call_once(|| {
            let usual = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                let Some(mut line) = COMPLAINTS.get() else { return usual(panic) };
                let _ = write!(line, "{panic}");
                exit(1)
            }));
        });
        let (ours, theirs) = UnixStream::pair().unwrap();
        // SAFETY: the child runs only `work`, and never returns. The C library keeps its
        // allocator usable over a fork, and the code under test is made to be forked.
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0, "cannot fork");
        if pid > 0 {
            drop(theirs);
            return Self { pid, line: Line(ours), status: None };
        }
        drop((ours, forking));
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
            .unwrap();
        limit_cpu(CPU_LIMIT);
        COMPLAINTS.set(theirs.try_clone().unwrap()).unwrap();
        let mut line = Line(theirs);
        work(&mut line);
        exit(0)
    }

    /// The number that `work` returns, or how it failed.
    pub fn run(work: impl FnOnce() -> u64) -> Result<u64, String> {
        let mut child = Self::fork(|line| line.send(work()));
        let mut said = Vec::new();
        child.line.0.read_to_end(&mut said).unwrap();
        match child.wait() {
            0 => Ok(u64::from_le_bytes(said.try_into().unwrap())),
            status => Err(format!("status {status}: {}", String::from_utf8_lossy(&said))),
        }
    }

    /// The child's answer to `numbers`; `None` if it was killed, and is gone.
    pub fn ask(&mut self, numbers: &[u64]) -> Option<u8> {
        numbers.iter().for_each(|&number| self.line.send(number));
        let answer = self.line.receive();
        if let Some(Ok(answer)) = answer.map(u8::try_from) {
            return Some(answer);
        }
        let mut said = Vec::from_iter(answer.into_iter().flat_map(u64::to_le_bytes));
        let _ = self.line.0.read_to_end(&mut said);
        assert_eq!(self.wait(), libc::SIGKILL, "{}", String::from_utf8_lossy(&said));
        None
    }

    /// The status of the child's end or, if it is traced, of its next stop.
    pub fn wait(&mut self) -> libc::c_int {
        self.status.unwrap_or_else(|| {
            let mut status = 0;
            // SAFETY: `status` is valid for the call.
            assert_eq!(unsafe { libc::waitpid(self.pid, &mut status, 0) }, self.pid);
            self.status = Some(status).filter(|&status| !libc::WIFSTOPPED(status));
            status
        })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        while self.status.is_none() {
            // SAFETY: it has no preconditions, and the id is the child's until it is waited for.
            unsafe { libc::kill(self.pid, libc::SIGKILL) };
            self.wait();
        }
    }
}
