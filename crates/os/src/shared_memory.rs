//! A mapping that survives the truncation of its file.
//!
//! Touching a page that the file has lost raises `SIGBUS`. The handler here puts a private page of
//! zeros in its place, and zeroes the mapping's word at [`ALARM`], so that the loss reads like any
//! other damage. Every other `SIGBUS` goes to the action that it had before.

use std::fs::File;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use libc::{c_int, c_void, siginfo_t};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::signal::Signal::SIGBUS;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// An offset in every shared file.
pub const ALARM: usize = 64;

/// Each is 0, or one mapping: from the top, 40 bits of its address and 23 of its length, both in
/// `UNIT`s, and `WAS_CUT`. One word, so that the handler never reads half of each of two.
static SPANS: [AtomicU64; 16384] = [const { AtomicU64::new(0) }; 16384];
const UNIT: u64 = 4096;
const WAS_CUT: u64 = 1;

static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);
static EARLIER_ACTION: OnceLock<SigAction> = OnceLock::new();

pub struct SharedMemory {
    memory: MmapRaw,
    span: &'static AtomicU64,
}

impl SharedMemory {
    /// Maps the first `size` bytes of `file`, which are more than `ALARM` and a word.
    pub fn map(file: &File, size: u64) -> io::Result<Self> {
        super::fork::between_forks(|| EARLIER_ACTION.get_or_init(install));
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
    PAGE_SIZE.store(rustix::param::page_size(), SeqCst);
    // The earlier handler may be one for an overflowed stack.
    let flags = SaFlags::SA_ONSTACK | SaFlags::SA_RESTART;
    let action = SigAction::new(SigHandler::SigAction(on_bus_error), flags, SigSet::empty());
    // SAFETY: the handler makes only system calls and atomic accesses, and is in a library that
    // is never unloaded. The earlier handler gets the arguments that its flags ask for.
    unsafe { signal::sigaction(SIGBUS, &action) }.expect("SIGBUS can be caught")
}

extern "C" fn on_bus_error(number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: with `SA_SIGINFO` the kernel passes a whole `siginfo_t`, in which any bits are a
    // valid address. It is used only if the code says that it is one.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr()) };
    if !(code == libc::BUS_ADRERR && replace_page(address)) {
        pass_on(number, info, context, code <= 0);
    }
    Errno::set_raw(errno);
}

/// Only a signal that `was_sent` by a process can be ignored, and not a fault.
fn pass_on(number: c_int, info: *mut siginfo_t, context: *mut c_void, was_sent: bool) {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    let earlier = EARLIER_ACTION.get().unwrap_or(&default);
    let is_spent = earlier.flags().contains(SaFlags::SA_RESETHAND) && HAS_RUN.swap(true, SeqCst);
    match earlier.handler() {
        SigHandler::SigAction(handler) if !is_spent => handler(number, info, context),
        SigHandler::Handler(handler) if !is_spent => handler(number),
        SigHandler::SigIgn if was_sent => {}
        _ => {
            // SAFETY: the default action runs no code of the process.
            let _ = unsafe { signal::sigaction(SIGBUS, &default) };
            let _ = signal::raise(SIGBUS);
        }
    }
}

/// Returns false if `address` is in no `SharedMemory`.
fn replace_page(address: *mut c_void) -> bool {
    let unit = address.addr() as u64 / UNIT;
    let contains = |entry: u64| unit.wrapping_sub(entry >> 24) < (entry >> 1) % (1 << 23);
    let Some(span) = SPANS.iter().find(|span| contains(span.load(SeqCst))) else { return false };
    let start = (span.fetch_or(WAS_CUT, SeqCst) >> 24) * UNIT;
    let size = PAGE_SIZE.load(SeqCst);
    let page = address.map_addr(|address| address - address % size);
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: the page is part of a mapping that the interrupted code has borrowed, so it stays
    // mapped. It holds only atomics, which another process could have set to zero as well.
    if unsafe { mmap_anonymous(page, size, access, flags) }.is_err() {
        return false;
    }
    // If the alarm's page is lost too, its fault must come here. Returning restores the mask.
    let _ = SigSet::from(SIGBUS).thread_unblock();
    // SAFETY: the word is aligned, and in that mapping.
    let alarm = unsafe { AtomicU64::from_ptr(address.with_addr(start as usize + ALARM).cast()) };
    // After an I/O error the file keeps the page, and nothing else tells that the two now differ.
    alarm.store(0, SeqCst);
    true
}
