//! PHP objects, and the Rust value that those of Baton's classes carry: their *payload*.
//!
//! The cycle collector sees only those of a payload's PHP values that [`show_to_collector`] lists.

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::ptr;
use std::sync::OnceLock;

use ext_php_rs::types::{ZendObject, Zval};
use ext_php_rs::zend::ClassEntry;

use super::{Flow, Stop, pdo, protect, sys};

/// Set once, so that methods can borrow it while they run PHP code.
type Payload = OnceCell<Box<dyn Any>>;

#[repr(C)]
struct Allocation {
    payload: Payload,
    /// Last, since its properties extend past its end.
    object: ZendObject,
}

const OFFSET: usize = offset_of!(Allocation, object);

static HANDLERS: OnceLock<sys::zend_object_handlers> = OnceLock::new();

/// The `create_object` of Baton's classes, which their subclasses inherit.
pub(super) unsafe extern "C" fn create(class: *mut ClassEntry) -> *mut ZendObject {
    let handlers = HANDLERS.get_or_init(|| sys::zend_object_handlers {
        offset: OFFSET as _,
        free_obj: Some(free),
        dtor_obj: Some(destroy),
        compare: Some(compare),
        get_gc: Some(list_values),
        cast_object: Some(sys::baton_cast),
        clone_obj: None,
        // SAFETY: the standard handlers are constant.
        ..unsafe { sys::std_object_handlers }
    });
    // SAFETY: the shim allocates a whole `Allocation` and sets up its object; this adds the payload.
    unsafe {
        let allocation = sys::baton_new_object(size_of::<Allocation>(), OFFSET, class, handlers)
            .cast::<Allocation>();
        (&raw mut (*allocation).payload).write(OnceCell::new());
        &raw mut (*allocation).object
    }
}

thread_local! {
    static IS_EARLY: Cell<bool> = const { Cell::new(false) };
}

/// For the start of a `__destruct`: whether PHP calls it of its own accord, at the end of the
/// request or for a cycle, so that other code may yet use the object.
pub fn is_destructor_early() -> bool {
    IS_EARLY.take()
}

unsafe extern "C" fn destroy(object: *mut ZendObject) {
    // SAFETY: Zend passes a live object, which has a class. Nothing here needs dropping if a
    // fatal error jumps out.
    unsafe {
        let class = (*object).ce;
        if (*class).type_ as u32 == sys::INTERNAL_CLASS {
            // Zend hides an exit from `__destruct`, whose exception would then cancel it. And
            // a call that comes too late is a fatal error, which skips the modules' last hooks.
            if (*class).destructor.is_null() || sys::baton_is_exiting() || !sys::baton_can_call() {
                return;
            }
            // Zend has one reference of its own meanwhile.
            match (*object).gc.refcount > 1 || sys::baton_is_cleaning_up() {
                true => IS_EARLY.set(true),
                false => sys::baton_refuse_if_dropped(object),
            }
        }
        sys::zend_objects_destroy_object(object);
    }
}

/// The values that an object's payload owns, and does not share with another.
type ValuesOf = fn(Object<'_>) -> Option<&[Zval]>;

static VALUES: OnceLock<ValuesOf> = OnceLock::new();

pub fn show_to_collector(values: ValuesOf) {
    VALUES.get_or_init(|| values);
}

unsafe extern "C" fn list_values(
    object: *mut ZendObject,
    table: *mut *mut Zval,
    length: *mut std::ffi::c_int,
) -> *mut sys::HashTable {
    // SAFETY: Zend passes a live object and two places to write to. A payload does not change, so
    // its values outlast the collector's look at them.
    unsafe {
        let values =
            VALUES.get().and_then(|values| values(Object::new(object))).unwrap_or_default();
        sys::baton_get_gc(object, values.as_ptr(), values.len(), table, length)
    }
}

/// A payload is no property, so `==` would find them all equal.
unsafe extern "C" fn compare(one: *mut Zval, other: *mut Zval) -> std::ffi::c_int {
    // SAFETY: Zend passes two live values, of which at least one is an object.
    unsafe {
        let are_objects = (*one).is_object() && (*other).is_object();
        if are_objects { 1 } else { sys::zend_std_compare_objects(one, other) }
    }
}

unsafe extern "C" fn free(object: *mut ZendObject) {
    sys::baton_unwatch(object);
    // SAFETY: Zend passes an object from `create`, none of whose methods will run again.
    unsafe {
        object.byte_sub(OFFSET).cast::<Payload>().replace(OnceCell::new());
        sys::zend_object_std_dtor(object);
    }
    // A Guard may have released a lock just now.
    if !sys::baton_is_cleaning_up() && sys::baton_can_call() && pdo::let_go() == Err(Stop::Bailout)
    {
        // SAFETY: this resumes a bailout that was caught, and no destructor is left to run here.
        unsafe { ext_php_rs::zend::bailout() }
    }
}

/// Not a reference: Zend changes the object meanwhile, and the payload lies outside it.
#[derive(Clone, Copy)]
pub struct Object<'a>(*mut ZendObject, PhantomData<&'a Zval>);

impl<'a> Object<'a> {
    /// # Safety
    /// `object` must be live for `'a`.
    pub(super) unsafe fn new(object: *mut ZendObject) -> Self {
        Self(object, PhantomData)
    }

    pub fn of(value: &'a Zval) -> Option<Self> {
        // SAFETY: the value is an object, and keeps it alive.
        value.is_object().then(|| unsafe { Self::new(value.value.obj) })
    }

    pub(super) fn as_ptr(self) -> *mut ZendObject {
        self.0
    }

    /// Makes it a LogicException if the statement that asked for this new object lets go of it.
    pub fn must_be_kept(self, message: &'static CStr) {
        if self.slot().is_some() {
            // SAFETY: the message lasts, and `free` ends the watch on an object with a payload.
            unsafe { sys::baton_watch(self.0, message.as_ptr()) }
        }
    }

    pub fn may_be_dropped(self) {
        sys::baton_unwatch(self.0);
    }

    /// Tells it from all other objects that exist.
    pub fn id(self) -> usize {
        self.0.addr()
    }

    pub fn class_name(self) -> Vec<u8> {
        // SAFETY: the object is live, and so are its class and that class's name.
        unsafe { &*(*(*self.0).ce).name }.as_bytes().into()
    }

    pub fn is_a(self, class: &ClassEntry) -> bool {
        // SAFETY: the object is live, and no PHP code runs meanwhile.
        unsafe { &*self.0 }.instance_of(class)
    }

    #[inline]
    fn slot(self) -> Option<&'a Payload> {
        // SAFETY: the object is live. Only `create` gives one these handlers, and it puts the
        // payload before it.
        unsafe {
            ptr::eq((*self.0).handlers, HANDLERS.get()?)
                .then(|| &*self.0.byte_sub(OFFSET).cast::<Payload>())
        }
    }

    /// `None` if the object has no payload, or one of another type.
    #[inline]
    pub fn payload<T: Any>(self) -> Option<&'a T> {
        self.slot()?.get()?.downcast_ref()
    }

    /// Returns `false` if it has one already.
    pub(super) fn set_payload(self, payload: impl Any) -> bool {
        self.slot().is_some_and(|slot| slot.set(Box::new(payload)).is_ok())
    }

    /// A property that `class` declares.
    pub fn get(self, class: &ClassEntry, name: &str) -> Flow<Zval> {
        let (class, mut scratch) = (ptr::from_ref(class).cast_mut(), Zval::new());
        // SAFETY: Zend returns a live value: the property, a shared null, or `scratch`.
        protect(|| unsafe {
            let found = sys::zend_read_property(
                class,
                self.0,
                name.as_ptr().cast(),
                name.len(),
                true,
                &raw mut scratch,
            );
            (*found).dereference().shallow_clone()
        })
    }

    pub fn set(self, class: &ClassEntry, name: &str, value: &Zval) -> Flow {
        // SAFETY: all are live, and Zend takes its own reference to the value.
        protect(|| unsafe {
            sys::zend_update_property(class, self.0, name.as_ptr().cast(), name.len(), value)
        })
    }
}
