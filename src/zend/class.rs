//! Declaring classes and functions, and making objects of those classes.

use std::any::Any;
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use ext_php_rs::args::Arg;
use ext_php_rs::builders::{ClassBuilder, ClassProperty, FunctionBuilder};
use ext_php_rs::flags::{ClassFlags, DataType, MethodFlags, PropertyFlags};
use ext_php_rs::types::Zval;
use ext_php_rs::zend::{ClassEntry, ExecuteData};

use super::{Flow, Object, object, pending, protect, sys};

pub fn runtime_exception() -> &'static ClassEntry {
    // SAFETY: SPL is part of every PHP, and starts before any shared extension.
    unsafe { &*sys::spl_ce_RuntimeException }
}

pub fn logic_exception() -> &'static ClassEntry {
    // SAFETY: as in `runtime_exception`.
    unsafe { &*sys::spl_ce_LogicException }
}

#[derive(Clone, Copy)]
pub struct Parameter {
    name: &'static str,
    kind: DataType,
    nullable: bool,
    variadic: bool,
    /// As PHP source.
    default: Option<&'static str>,
}

impl Parameter {
    pub const fn required(name: &'static str, kind: DataType) -> Self {
        Self { name, kind, nullable: false, variadic: false, default: None }
    }

    pub const fn optional(name: &'static str, kind: DataType, default: &'static str) -> Self {
        Self { default: Some(default), ..Self::required(name, kind) }
    }

    /// `?kind $name = null`
    pub const fn nullable(name: &'static str, kind: DataType) -> Self {
        Self::optional(name, kind, "null").or_null()
    }

    pub const fn or_null(self) -> Self {
        Self { nullable: true, ..self }
    }

    pub const fn variadic(self) -> Self {
        Self { variadic: true, ..self }
    }
}

/// A method or a function. [`crate::method`] makes one.
#[derive(Clone, Copy)]
pub struct Method {
    pub name: &'static str,
    pub handler: extern "C" fn(&mut ExecuteData, &mut Zval),
    pub parameters: &'static [Parameter],
    pub returns: Option<DataType>,
    pub flags: MethodFlags,
}

impl Method {
    pub const fn with_flags(self, flags: MethodFlags) -> Self {
        Self { flags, ..self }
    }

    pub fn function(&self) -> FunctionBuilder<'static> {
        self.describe(FunctionBuilder::new(self.name, self.handler))
    }

    fn describe(&self, mut builder: FunctionBuilder<'static>) -> FunctionBuilder<'static> {
        for &Parameter { name, kind, nullable, variadic, default } in self.parameters {
            let mut argument = Arg::new(name, kind);
            argument = if nullable { argument.allow_null() } else { argument };
            argument = if variadic { argument.is_variadic() } else { argument };
            builder = builder.arg(default.into_iter().fold(argument, Arg::default));
        }
        builder =
            builder.required_args(self.parameters.iter().filter(|it| it.default.is_none()).count());
        self.returns.into_iter().fold(builder, |builder, kind| builder.returns(kind, false, false))
    }
}

/// One of Baton's classes, registered when the module starts.
pub struct Class {
    name: &'static str,
    entry: AtomicPtr<ClassEntry>,
}

thread_local! {
    /// `ClassBuilder` takes plain functions, which can pass things only this way.
    static PASSED: Cell<*const ClassEntry> = const { Cell::new(ptr::null()) };
}

fn passed() -> &'static ClassEntry {
    // SAFETY: `register` has set it to an internal class, which lasts as long as the module.
    unsafe { &*PASSED.get() }
}

impl Class {
    pub const fn new(name: &'static str) -> Self {
        Self { name, entry: AtomicPtr::new(ptr::null_mut()) }
    }

    pub const fn kind(&self) -> DataType {
        DataType::object(self.name)
    }

    pub fn entry(&self) -> &'static ClassEntry {
        // SAFETY: it is null or an internal class, which lasts as long as the module.
        unsafe { self.entry.load(Ordering::Relaxed).as_ref() }.expect("the class is registered")
    }

    pub fn register_interface(&self, methods: &[Method]) {
        let declare = |builder: ClassBuilder, method: &Method| {
            builder.method(
                method.describe(FunctionBuilder::new_abstract(method.name)),
                method.flags | MethodFlags::Abstract,
            )
        };
        self.register(
            methods.iter().fold(ClassBuilder::new(self.name).flags(ClassFlags::Interface), declare),
            &[],
            &[],
        );
    }

    pub fn register_exception(
        &self,
        parent: &'static ClassEntry,
        methods: &[Method],
        private: &[&str],
    ) {
        PASSED.set(parent);
        self.register(ClassBuilder::new(self.name).extends((passed, "")), methods, private);
    }

    /// A class whose objects carry a payload. They cannot be cloned or serialized.
    pub fn register_with_payload(
        &self,
        flags: ClassFlags,
        interface: Option<&Self>,
        methods: &[Method],
        private: &[&str],
    ) {
        let mut builder = ClassBuilder::new(self.name).flags(flags | ClassFlags::NotSerializable);
        if let Some(interface) = interface {
            PASSED.set(interface.entry());
            builder = builder.implements((passed, ""));
        }
        self.register(builder, methods, private);
        // SAFETY: the class was just registered, and no PHP code runs before the module has started.
        unsafe {
            (*self.entry.load(Ordering::Relaxed)).__bindgen_anon_2.create_object =
                Some(object::create)
        };
    }

    /// A final class of data, whose `public` properties the extension sets.
    pub fn register_record(&self, public: &[&str]) {
        let builder =
            ClassBuilder::new(self.name).flags(ClassFlags::Final | ClassFlags::NoDynamicProperties);
        self.register(declare(builder, public, PropertyFlags::Public), &[], &[]);
    }

    fn register(&self, mut builder: ClassBuilder, methods: &[Method], private: &[&str]) {
        for method in methods {
            builder = builder.method(method.function(), method.flags);
        }
        let builder =
            declare(builder, private, PropertyFlags::Private).registration(|entry, signatures| {
                super::keep_for_ever(signatures);
                PASSED.set(entry);
            });
        builder.register().expect("the class is well-formed and its name is free");
        self.entry.store(PASSED.get().cast_mut(), Ordering::Relaxed);
    }

    pub fn hide_first_constructor_argument(&self) {
        // SAFETY: the module is starting, and the class has a constructor.
        unsafe { sys::baton_hide_first_argument(self.entry()) };
    }

    /// An object with these properties, made without its constructor.
    pub fn object(&self, properties: &[(&str, &Zval)]) -> Flow<Zval> {
        let mut value = Zval::new();
        // SAFETY: Zend overwrites the null in `value`.
        protect(|| unsafe { sys::object_init_ex(&raw mut value, self.entry()) })?;
        if let Some(object) = Object::of(&value) {
            properties
                .iter()
                .try_for_each(|(name, value)| object.set(self.entry(), name, value))?;
        }
        pending().map(|()| value)
    }

    /// As `object`, with a payload.
    pub fn object_with_payload(
        &self,
        payload: impl Any,
        properties: &[(&str, &Zval)],
    ) -> Flow<Zval> {
        let value = self.object(properties)?;
        Object::of(&value).map(|object| object.set_payload(payload));
        Ok(value)
    }
}

fn declare(builder: ClassBuilder, properties: &[&str], flags: PropertyFlags) -> ClassBuilder {
    properties.iter().fold(builder, |builder, &name| {
        let name = name.into();
        builder.property(ClassProperty {
            name,
            flags,
            default: None,
            docs: &[],
            ty: None,
            nullable: true,
            readonly: false,
            default_stub: None,
        })
    })
}

/// `method!("name" => body, [parameters], returns)`, where `body` is a `fn(&Call) -> Flow<impl Returned>`.
/// With `secret` before the name, the first argument is kept out of traces, and `body` gets it too.
#[macro_export]
macro_rules! method {
    (@raw $name:literal => $body:expr, [$($parameter:expr),* $(,)?] $(, $returns:expr)?) => {{
        extern "C" fn handler(
            frame: &mut ext_php_rs::zend::ExecuteData,
            result: &mut ext_php_rs::types::Zval,
        ) {
            $crate::zend::handle(frame, result, $body);
        }
        $crate::zend::Method {
            name: $name,
            handler,
            parameters: const { &[$($parameter),*] },
            returns: None$(.or(Some($returns)))?,
            flags: ext_php_rs::flags::MethodFlags::Public,
        }
    }};
    (secret $name:literal => $body:expr, $($signature:tt)+) => {
        $crate::method!(@raw $name => |call| {
            let secret = call.take_secret(1)?;
            call.check_arity().and_then(|()| $body(call, secret.as_deref()))
        }, $($signature)+)
    };
    ($name:literal => $body:expr, $($signature:tt)+) => {
        $crate::method!(@raw $name => |call| {
            let body: fn(&$crate::zend::Call) -> $crate::zend::Flow<_> = $body;
            call.check_arity().and_then(|()| body(call))
        }, $($signature)+)
    };
}
