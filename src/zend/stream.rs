//! PHP's streams and paths.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ext_php_rs::types::Zval;

use super::{Flow, Stop, protect, sys};

/// A stream resource, which the program may close at any time.
pub struct Stream(Zval);

impl Clone for Stream {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Stream {
    pub fn new(resource: &Zval) -> Self {
        Self(resource.shallow_clone())
    }

    /// Lends the descriptor, if it is a plain file. Throws PHP's TypeError if it is closed.
    pub fn with_descriptor<T>(&self, work: impl FnOnce(Option<BorrowedFd>) -> T) -> Flow<T> {
        // SAFETY: the value is live, and the shim checks its type.
        let stream = protect(|| unsafe { sys::baton_stream(&raw const self.0) })?;
        if stream.is_null() {
            return Err(Stop::Thrown);
        }
        // SAFETY: the stream is open, and stays so while `work`, which calls no PHP code, runs.
        Ok(work(unsafe {
            let descriptor = sys::baton_stream_descriptor(stream);
            (descriptor >= 0).then(|| BorrowedFd::borrow_raw(descriptor))
        }))
    }

    pub fn flush_if_open(&self) -> Flow {
        // SAFETY: the value is live, and the shim checks its type.
        let flush = || protect(|| unsafe { sys::baton_flush_if_open(&raw const self.0) });
        super::aside(|| flush().and_then(|()| super::pending()))
    }
}

/// `path` from PHP's working directory. Fails with the reason if PHP may not use it.
pub fn absolute_path(path: &[u8]) -> Flow<Result<PathBuf, &'static str>> {
    let mut directory = [0; 4096];
    // SAFETY: the buffer has that size.
    let mut fill = || unsafe { sys::baton_working_directory(directory.as_mut_ptr(), 4096) };
    if !path.starts_with(b"/") && !fill() {
        return Ok(Err("must be absolute, as the working directory is gone"));
    }
    let directory = CStr::from_bytes_until_nul(&directory).unwrap_or_default().to_bytes();
    let path = Path::new(OsStr::from_bytes(directory)).join(OsStr::from_bytes(path));
    let text = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
    // SAFETY: it is a C string.
    let is_allowed = protect(|| unsafe { sys::php_check_open_basedir_ex(text.as_ptr(), 0) == 0 })?;
    Ok(if is_allowed { Ok(path) } else { Err("must be within open_basedir") })
}
