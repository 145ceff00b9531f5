//! A running call from PHP: its `$this`, its raw arguments and its result.

use std::any::Any;
use std::marker::PhantomData;
use std::ptr;

use ext_php_rs::types::Zval;
use ext_php_rs::zend::{ExecuteData, ce};

use super::{Flow, Object, Stop, pending, protect, sys, throw};

pub struct Call<'a> {
    pub(super) frame: *mut ExecuteData,
    /// Null until something is returned.
    pub(super) result: *mut Zval,
    _lasts: PhantomData<&'a mut ExecuteData>,
}

impl<'a> Call<'a> {
    pub(super) fn new(frame: &'a mut ExecuteData, result: &'a mut Zval) -> Self {
        Self { frame, result, _lasts: PhantomData }
    }

    #[inline]
    pub fn check_arity(&self) -> Flow {
        // SAFETY: the frame is that of the running call.
        if unsafe { sys::baton_check_arity(self.frame) } { Ok(()) } else { Err(Stop::Thrown) }
    }

    /// Null for an argument that is not given.
    #[inline]
    pub(super) fn slot(&self, number: u32) -> *mut Zval {
        const FRAME_SLOTS: usize = size_of::<ExecuteData>().div_ceil(size_of::<Zval>());
        // SAFETY: the frame is that of the running call, and its arguments follow it.
        unsafe {
            let is_given = (1..=(*self.frame).This.u2.num_args).contains(&number);
            if is_given {
                self.frame.cast::<Zval>().add(FRAME_SLOTS + number as usize - 1)
            } else {
                ptr::null_mut()
            }
        }
    }

    /// Sets what the call returns, and gives back what it was to return.
    #[inline]
    pub fn replace_result(&self, value: Zval) -> Zval {
        // SAFETY: the slot holds a value, and is never borrowed.
        unsafe { ptr::replace(self.result, value) }
    }

    /// Arguments are numbered from 1.
    #[inline]
    pub fn argument(&self, number: u32) -> Option<&Zval> {
        // SAFETY: a slot is null or holds an argument, which lasts as long as the call.
        unsafe { self.slot(number).as_ref() }
    }

    /// Throws if `$this` [must be kept](Object::must_be_kept), and exists only for this call.
    pub fn refuse_passing_this(&self) -> Flow {
        let this = self.this_object().as_ptr();
        // SAFETY: the object is live, and this method of it is what PHP is running.
        protect(|| unsafe { sys::baton_refuse_if_called_in_passing(this) }).and_then(|()| pending())
    }

    /// Only for methods that are not static.
    #[inline]
    pub fn this_object(&self) -> Object<'_> {
        // SAFETY: the frame of a method holds `$this` for as long as the call lasts.
        unsafe { Object::new((*self.frame).This.value.obj) }
    }

    /// What the constructor gave `$this`.
    #[inline]
    pub fn this<T: Any>(&self) -> Flow<&T> {
        self.this_object().payload().ok_or_else(|| {
            throw(ce::error(), "The object is not initialized: its constructor was not called.")
        })
    }

    pub fn construct<T: Any>(&self, value: T) -> Flow {
        match self.this_object().set_payload(value) {
            true => Ok(()),
            false => Err(throw(ce::error(), "The object cannot be constructed twice.")),
        }
    }
}
