//! Telling the host who holds a lock whose server cannot say.

use contract::backend::{Class, Entry, Nesting, Request, Site};
use contract::party::Obstacle;

use super::{Guard, Registry};
use crate::lock::Part;
use crate::stand_in;

impl Registry {
    /// Whether `owner`, or else any owner of the thread, holds a lock of `class`.
    pub fn holds_any(&self, class: Class, owner: Option<u64>) -> bool {
        self.holds.iter().any(|hold| {
            hold.granted
                && owner.is_none_or(|it| it == hold.owner)
                && hold.part.place.kind().0 == class
        })
    }

    /// Gives the latest hold of `guard` its note, if the table will have it.
    pub fn note_holder(&mut self, guard: Guard, site: Site) {
        let Some(&id) = self.guards.get(guard).and_then(|ids| ids.last()) else { return };
        let hold = &mut self.holds[id];
        let Some(queue) = hold.part.place.host_queue().filter(|_| hold.note.is_none()) else {
            return;
        };
        let claims =
            Vec::from_iter(stand_in::notes(hold.part.place.kind().0, queue, &hold.part.claims));
        let request = Request {
            claims: &claims,
            owner: hold.owner,
            nesting: Nesting::None,
            queue: false,
            site,
        };
        let entry =
            self.backends.table.enter(&request, false, os::coarse_now(), &self.backends.settings);
        if let Ok(Entry::Granted(note)) = entry {
            hold.note = Some(Box::new(note));
        }
    }

    pub fn inspect(&self, part: &Part) -> Option<Obstacle> {
        let obstacle = part.place.inspect(&part.claims, &self.backends);
        let Some(queue) = part.place.host_queue() else { return obstacle };
        let parties = baton_table::survey(&self.settings().table, None).unwrap_or_default();
        Some(stand_in::explain((part.place.kind().0, queue, &part.claims), &parties, obstacle))
    }
}
