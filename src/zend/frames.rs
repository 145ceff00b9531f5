//! The PHP code that is waiting for a call to return.

use std::iter::successors;

use ext_php_rs::types::ZendStr;
use ext_php_rs::zend::ExecuteData;

use super::{Call, sys};

/// A running function or file that is written in PHP.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub file: &'a [u8],
    pub line: u32,
    /// A name that begins with the namespace in which a method, or a closure within one, is
    /// written. Empty for other code.
    pub namespaced_name: &'a [u8],
}

impl Call<'_> {
    /// Innermost first. They go on into the code that resumed the running Fiber, so they must not
    /// be kept while that is suspended.
    #[inline]
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        // SAFETY: the frames up the stack are live while this call runs.
        let outer = |frame: &*const ExecuteData| unsafe {
            Some((**frame).prev_execute_data.cast_const()).filter(|outer| !outer.is_null())
        };
        // SAFETY: so are their functions, with their names and classes. One that is not internal
        // is an op array, and its frame has an instruction or null.
        successors(outer(&self.frame.cast_const()), outer).filter_map(|frame| unsafe {
            let function = (*frame).func.as_ref()?;
            (u32::from(function.type_) != sys::ZEND_INTERNAL_FUNCTION).then(|| Frame {
                file: function.op_array.filename.as_ref().map_or(b"", ZendStr::as_bytes),
                line: (*frame).opline.as_ref().map_or(0, |instruction| instruction.lineno),
                namespaced_name: namespaced_name(&function.op_array).unwrap_or_default(),
            })
        })
    }
}

/// # Safety
/// `code` must be running.
#[inline]
unsafe fn namespaced_name(code: &sys::zend_op_array) -> Option<&[u8]> {
    // A file that a method includes has that method's class as its scope, and so have its closures.
    // SAFETY: running code keeps its name and its class alive, and a class its name.
    let (class, own) = unsafe { (&*code.scope.as_ref()?.name, code.function_name.as_ref()?) };
    let kind = code.fn_flags & (sys::ZEND_ACC_CLOSURE | sys::ZEND_ACC_FAKE_CLOSURE);
    let name = if kind == sys::ZEND_ACC_CLOSURE { own } else { class };
    // A closure is `Name\Space\{closure}` or, from PHP 8.4 on, `{closure:{closure:Name\Space\A::b():1}:2}`.
    successors(Some(name.as_bytes()), |name| name.strip_prefix(b"{closure:")).last()
}
