//! Delivers the core's alerts to the listener of `Monitor::onAlert()`, or else to the error log.

use std::cell::Cell;

use baton_core::monitor::{self, Alert};
use ext_php_rs::types::Zval;

use crate::classes::monitor::alert_object;
use crate::zend::{self, Callable, Flow, Slot, Stop};

thread_local! {
    static LISTENER: Slot = const { Slot::new() };
    /// What the listener's own locks raise goes to the log, or it could call itself without end.
    static IS_LISTENING: Cell<bool> = const { Cell::new(false) };
}

pub fn replace_listener(listener: Option<Zval>) -> Option<Zval> {
    LISTENER.with(|slot| slot.replace(listener))
}

/// Fails only if the listener ends the script. A pending exception stays pending.
#[inline]
pub fn deliver() -> Flow {
    if monitor::has_alerts() { deliver_now() } else { Ok(()) }
}

#[cold]
fn deliver_now() -> Flow {
    monitor::take_alerts().iter().try_for_each(|alert| {
        let may_call = !IS_LISTENING.get() && !zend::is_exiting();
        match may_call.then(|| LISTENER.with(Slot::get)).flatten() {
            Some(listener) => zend::aside(|| tell(listener, alert)),
            None => zend::log(&format!("Baton: {}", alert.message)),
        }
    })
}

fn tell(listener: Zval, alert: &Alert) -> Flow {
    IS_LISTENING.set(true);
    let outcome = alert_object(alert)
        .and_then(|alert| zend::is_true(Callable::resolve(&listener, 1)?.call(Some(&alert))?));
    // It may have replaced itself, and then its destructors run here.
    let outcome = match outcome {
        Err(Stop::Bailout) => outcome,
        _ => zend::is_true(listener).and(outcome),
    };
    IS_LISTENING.set(false);
    match (outcome, zend::thrown_class()) {
        (Err(Stop::Thrown), Some(class)) => {
            let class = baton_core::escape(class);
            zend::catch()?;
            zend::log(&format!("Baton: {} The alert listener threw {class}.", alert.message))
        }
        (outcome, _) => outcome.map(drop),
    }
}

/// A listener that was suspended when a fatal error came never returns.
pub fn end_request() {
    IS_LISTENING.set(false);
}
