//! A mapping that survives the truncation of its file.
//!
//! Touching a page that the file no longer has raises `SIGBUS`. The handler here puts a private
//! page of zeros in its place, so that the loss reads like any other damage. Every other `SIGBUS`
//! gets the action that it had before.

use std::fs::File;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libc::{c_int, c_void, siginfo_t};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal::SIGBUS};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// Each is 0, or one mapping: from the top, 40 bits of its address and 23 of its length, both in
/// `UNIT`s, and `WAS_CUT`. One word, so that the handler never reads half of each of two.
static SPANS: [AtomicU64; 16384] = [const { AtomicU64::new(0) }; 16384];
const UNIT: u64 = 4096;
const WAS_CUT: u64 = 1;

static EARLIER_ACTION: OnceLock<SigAction> = OnceLock::new();

pub(crate) struct SharedMemory {
    memory: MmapRaw,
    span: &'static AtomicU64,
}

impl SharedMemory {
    /// Maps the first `size` bytes of `file`.
    pub fn map(file: &File, size: u64) -> io::Result<Self> {
        EARLIER_ACTION.get_or_init(install);
        let memory = MmapOptions::new().len(size as usize).map_raw(file)?;
        let (start, length) = (memory.as_ptr().addr() as u64 / UNIT, size.div_ceil(UNIT));
        if length >= 1 << 23 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let entry = start << 24 | length << 1;
        let span = SPANS.iter().find(|it| it.compare_exchange(0, entry, SeqCst, SeqCst).is_ok());
        Ok(Self { memory, span: span.ok_or_else(|| io::Error::other("too many threads map it"))? })
    }

    /// Page-aligned.
    #[inline]
    pub fn start(&self) -> *const u8 {
        self.memory.as_ptr()
    }

    pub fn size(&self) -> u64 {
        self.memory.len() as u64
    }

    /// Whether a page of it is no longer the file's.
    pub fn was_cut(&self) -> bool {
        self.span.load(SeqCst) & WAS_CUT != 0
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        self.span.store(0, SeqCst);
    }
}

fn install() -> SigAction {
    // The earlier handler may be one for an overflowed stack.
    let flags = SaFlags::SA_ONSTACK | SaFlags::SA_RESTART;
    let action = SigAction::new(SigHandler::SigAction(on_bus_error), flags, SigSet::empty());
    // SAFETY: the handler makes only system calls and atomic accesses, and is in a library that
    // is never unloaded. It calls the earlier handler only as the kernel would have.
    unsafe { signal::sigaction(SIGBUS, &action) }.expect("SIGBUS can be caught")
}

extern "C" fn on_bus_error(number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: with `SA_SIGINFO` the kernel passes a whole `siginfo_t`, in which any bits are a
    // valid address. It is used only if the code says that it is one.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr()) };
    if !(code == libc::BUS_ADRERR && replace_page(address)) {
        let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
        match EARLIER_ACTION.get().unwrap_or(&default).handler() {
            SigHandler::SigAction(earlier) => earlier(number, info, context),
            SigHandler::Handler(earlier) => earlier(number),
            // Only a signal that a process sent can be ignored, and not a fault.
            SigHandler::SigIgn if code <= 0 => {}
            _ => {
                // SAFETY: the default action runs no code of the process.
                let _ = unsafe { signal::sigaction(SIGBUS, &default) };
                let _ = signal::raise(SIGBUS);
            }
        }
    }
    Errno::set_raw(errno);
}

/// Returns false if `address` is in no `SharedMemory`.
fn replace_page(address: *mut c_void) -> bool {
    let unit = address.addr() as u64 / UNIT;
    let contains = |entry: u64| unit.wrapping_sub(entry >> 24) < (entry >> 1) % (1 << 23);
    let Some(span) = SPANS.iter().find(|span| contains(span.load(SeqCst))) else { return false };
    span.fetch_or(WAS_CUT, SeqCst);
    let size = rustix::param::page_size();
    let page = address.map_addr(|address| address - address % size);
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: the page is part of a mapping that the interrupted code has borrowed, so it stays
    // mapped. It holds only atomics, which another process could have set to zero as well.
    unsafe { mmap_anonymous(page, size, access, flags) }.is_ok()
}
